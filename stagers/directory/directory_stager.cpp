#include "stagers/directory/directory_stager.hpp"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <tuple>
#include <utility>

#include "stagers/directory/close_order.hpp"
#include "stagers/directory/local_survey.hpp"
#include "stagers/directory/mirror.hpp"
#include "stagers/directory/seed.hpp"
#include "stagers/directory/watcher.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {

using namespace directory;

class DirectoryStager::Implementation : Immovable {
 public:
  Implementation(Workspace& workspace, LocalDirectory& local, DirectoryStagerOptions options)
      : workspace_(workspace),
        local_(local),
        options_(std::move(options)),
        seed_(workspace, local.fd(), options_.logs),
        mirror_(workspace,
                std::make_shared<Location>(Descriptor(::fcntl(local.fd(), F_DUPFD_CLOEXEC, 0)),
                                           InodeKey::of(seed_.attributes())),
                seed_.attributes()),
        watcher_(mirror_.root().location->open_directory(), InodeKey::of(seed_.attributes())) {
    thread_ = start_thread([this] { run(); });
  }

  ~Implementation() { stop(); }

  void finish(std::function<bool()> must_give_up) {
    stop();
    must_end_survey_ = std::move(must_give_up);
    if (failure_) std::rethrow_exception(failure_);
    while (!watcher_.take_hints().empty()) {
    }
    const Attributes root = MetadataHandle(Storage::real(), local_.fd(), "").stat();
    if (root.links == 0)
      throw Error(ErrorKind::io,
                  "something has deleted the job's directory " + escape(local_.path().native()));
    make_searchable(local_.fd(), root);

    mirror_.begin_pass(JobState::ended);
    survey(mirror_.root(), JobState::ended);
    mirror_.end_pass();
    for (const auto& [id, entry] : mirror_.entries()) {
      if (entry.seen.is_directory() && id != root_inode)
        workspace_.set_attributes(id, {.modified = entry.seen.modified});
    }
    feed_close_order(workspace_, mirror_, watcher_);
    seed_.feed_changes(root);
    if (!seed_.append_to_logs(mirror_.root().location->open_directory())) local_.keep();
    local_.mark_surveyed();
  }

  void finish_logs() {
    stop();
    if_possible([&] {
      make_searchable(local_.fd(), MetadataHandle(Storage::real(), local_.fd(), "").stat());
      std::ignore = seed_.append_to_logs(mirror_.root().location->open_directory());
    });
  }

 private:
  void stop() {
    {
      const MutexLock lock(mutex_);
      must_stop_ = true;
      wakeup_.notify_all();
    }
    if (thread_.joinable()) thread_.join();
  }

  // Returns false if the thread must stop.
  bool sleep() {
    MutexLock lock(mutex_);
    return !wakeup_.wait_for(lock, tuning::local_hint_interval, [&] { return must_stop_.load(); });
  }

  void run() {
    try {
      Clock::time_point next_survey = Clock::now() + tuning::min_local_survey_interval;
      // Each batch of hints waits for one interval, so that the times of its files are older than the tick.
      for (std::vector<Hint> waiting; sleep();) {
        const std::vector<Hint> hints = std::exchange(waiting, watcher_.take_hints());
        const Clock::time_point start = Clock::now();
        mirror_.begin_pass(JobState::running);
        if (start < next_survey) {
          follow(hints);
        } else {
          if_possible([&] { check_limit(survey(mirror_.root(), JobState::running)); });
          next_survey = Clock::now() + std::max(tuning::min_local_survey_interval,
                                                tuning::local_survey_pause_factor * since(start));
        }
        mirror_.end_pass();
      }
    } catch (const Cancelled&) {
      log::debug("the job has ended during a survey");
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  }

  // While the job runs, an entry may have moved, or may be unreadable. A later survey finds it.
  static void if_possible(const std::function<void()>& action) {
    try {
      action();
    } catch (const IoError& error) {
      log::debug("{}", error.what());
    }
  }

  [[nodiscard]] bool is_log(const MirrorEntry& directory, const std::string& name) const {
    return directory.id == root_inode && seed_.is_log(name);
  }

  void follow(const std::vector<Hint>& hints) {
    const MirrorEntry* opened_for = nullptr;
    std::optional<Directory> opened;
    for (const Hint& hint : hints) {
      if (must_stop_) throw Cancelled();
      MirrorEntry* directory = mirror_.find(hint.directory);
      if (directory == nullptr || !directory->seen.is_directory()) continue;
      if (is_hidden_name(hint.name) || is_log(*directory, hint.name)) continue;
      if_possible([&] {
        std::optional<Attributes> found;
        {
          const activity::CallRoleScope local(activity::CallRole::local);
          if (opened_for != directory) opened = directory->location->open_directory();
          opened_for = directory;
          found = opened->at(hint.name).find();
        }
        follow(hint, *directory, found);
      });
    }
  }

  void follow(const Hint& hint, MirrorEntry& directory, const std::optional<Attributes>& found) {
    if (!found) {
      mirror_.mark_missing(directory, hint.name);
      return;
    }
    MirrorEntry& entry = mirror_.place(directory, hint.name, *found);
    if (found->is_directory() && (hint.is_new_directory || entry.children.empty()))
      survey(entry, JobState::running);
  }

  // Feeds all that is below the directory, and returns the space that it uses.
  uint64_t survey(MirrorEntry& top, JobState job) {
    LocalSurvey survey(*top.location, watcher_, job, must_end_survey_);
    // A held transaction inside the output may have the only copy of its own files.
    if (survey.has_found_manifest()) local_.keep();
    if (job == JobState::ended) confirm_unchanged_files(survey);
    const std::deque<SurveyedEntry>& entries = survey.entries();
    std::vector<MirrorEntry*> placed(entries.size());
    placed[0] = &top;
    for (size_t i = 1; i < entries.size(); ++i) {
      MirrorEntry* directory = placed[entries[i].parent];
      if (directory == nullptr || entries[i].attributes.mode == 0 || is_log(*directory, entries[i].name))
        continue;
      const auto place = [&] {
        placed[i] = &mirror_.place(*directory, entries[i].name, entries[i].attributes);
      };
      if (must_end_survey_()) throw Cancelled();
      if (job == JobState::ended) {
        place();
      } else {
        if_possible(place);
      }
    }
    for (size_t i = 0; i < entries.size(); ++i) {
      if (placed[i] != nullptr && entries[i].is_listed) mirror_.mark_unseen_missing(*placed[i]);
    }
    return survey.bytes();
  }

  // Comparing bytes is most of the last survey's work, and unlike the feeding it can be done in parallel.
  void confirm_unchanged_files(LocalSurvey& survey) {
    std::vector<MirrorEntry*> confirmed(survey.entries().size());
    survey.for_each(confirmed.size(), [&](size_t i) {
      const Attributes& found = survey.entries()[i].attributes;
      MirrorEntry* entry = mirror_.find(InodeKey::of(found));
      if (entry != nullptr && EntryFeed::confirms_bytes(*entry, found)) confirmed[i] = entry;
    });
    for (MirrorEntry* entry : confirmed) {
      if (entry != nullptr) entry->trust = Trust::everything;
    }
  }

  void check_limit(uint64_t bytes) {
    if (bytes <= options_.limit.value_or(UINT64_MAX)) return;
    options_.limit.reset();
    options_.on_limit();
  }

  Workspace& workspace_;
  LocalDirectory& local_;
  // The thread uses these until stop() returns, and then finish() does.
  DirectoryStagerOptions options_;
  const Seed seed_;
  Mirror mirror_;
  Watcher watcher_;
  std::exception_ptr failure_;
  std::function<bool()> must_end_survey_ = [this] { return must_stop_.load(); };

  Mutex mutex_;
  ConditionVariable wakeup_;
  std::atomic<bool> must_stop_ = false;
  std::thread thread_;
};

DirectoryStager::DirectoryStager(Workspace& workspace, LocalDirectory& directory,
                                 DirectoryStagerOptions options)
    : implementation_(std::make_unique<Implementation>(workspace, directory, std::move(options))) {}

DirectoryStager::~DirectoryStager() = default;

void DirectoryStager::finish(std::function<bool()> must_give_up) {
  implementation_->finish(std::move(must_give_up));
}

void DirectoryStager::finish_logs() { implementation_->finish_logs(); }

}  // namespace canny
