#include "stagers/directory/local_stager.hpp"

#include <algorithm>
#include <utility>

#include "stagers/directory/close_order.hpp"
#include "stagers/directory/survey_feed.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"

namespace canny::directory {

LocalStager::LocalStager(Workspace& workspace, LocalDirectory& local, Seed& seed,
                         std::optional<uint64_t> limit, std::function<void()> on_limit)
    : workspace_(workspace),
      local_(local),
      seed_(seed),
      mirror_(seed.mirror()),
      limit_(limit),
      on_limit_(std::move(on_limit)),
      watcher_(*seed.directory(), InodeKey::of(mirror_.root().seen)) {
  thread_ = start_thread([this] { run(); });
}

void LocalStager::finish(std::function<bool()> must_give_up) {
  stop();
  must_end_survey_ = std::move(must_give_up);
  if (failure_) std::rethrow_exception(failure_);
  while (!watcher_.take_hints().empty()) {
  }
  const Attributes root = MetadataHandle(Storage::real(), local_.fd(), "").stat();
  if (root.links == 0)
    throw Error(ErrorKind::io, "something has deleted the job's directory " + escape(local_.path().native()));
  make_searchable(local_.fd(), root);

  mirror_.begin_pass(JobState::ended);
  survey(mirror_.root(), JobState::ended);
  mirror_.end_pass();
  mirror_.finish();
  feed_close_order(workspace_, mirror_, watcher_);
  seed_.feed_changes(root);
  if (!seed_.append_to_logs()) local_.keep();
  local_.mark_surveyed();
  if (mirror_.removed_copy() && !local_.has_sentinel()) {
    throw Error(ErrorKind::io,
                "something has purged old files from scratch, and may have deleted the copy of " +
                    escape(*mirror_.removed_copy()) +
                    " and others, whose originals a commit would remove or replace");
  }
}

void LocalStager::stop_for_rollback() {
  stop();
  ignore_io_error(
      [&] { make_searchable(local_.fd(), MetadataHandle(Storage::real(), local_.fd(), "").stat()); });
}

void LocalStager::stop() {
  {
    const MutexLock lock(mutex_);
    must_stop_ = true;
    wakeup_.notify_all();
  }
  if (thread_.joinable()) thread_.join();
}

// Returns false if the thread must stop.
bool LocalStager::sleep() {
  MutexLock lock(mutex_);
  return !wakeup_.wait_for(lock, tuning::local_hint_interval, [&] { return must_stop_.load(); });
}

// While the job runs, an entry may have moved, or may be unreadable. A later survey finds it.
void LocalStager::run() {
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
        ignore_io_error([&] { check_limit(survey(mirror_.root(), JobState::running)); });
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

void LocalStager::follow(const std::vector<Hint>& hints) {
  const MirrorEntry* opened_for = nullptr;
  std::optional<Directory> opened;
  for (const Hint& hint : hints) {
    if (must_stop_) throw Cancelled();
    MirrorEntry* directory = mirror_.find(hint.directory);
    if (directory == nullptr || !directory->seen.is_directory()) continue;
    if (is_hidden_name(hint.name) || Seed::is_log(*directory, hint.name)) continue;
    ignore_io_error([&] {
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

void LocalStager::follow(const Hint& hint, MirrorEntry& directory, const std::optional<Attributes>& found) {
  if (!found) {
    mirror_.mark_missing(directory, hint.name);
    return;
  }
  if (seed_.role_of(hint.name, [&] { return directory.location->path_of(hint.name); }) != Seed::Role::output)
    return;
  MirrorEntry& entry = mirror_.place(directory, hint.name, *found);
  if (found->is_directory() && (hint.is_new_directory || entry.children.empty()))
    survey(entry, JobState::running);
}

// Feeds all that is below the directory, and returns the space that it uses.
uint64_t LocalStager::survey(MirrorEntry& top, JobState job) {
  LocalSurvey survey(*top.location, watcher_, job, must_end_survey_);
  // A held transaction inside the output may have the only copy of its own files.
  if (survey.has_found_manifest()) local_.keep();
  if (job == JobState::ended) {
    mirror_.examine_seeded(survey, [&](size_t count, const auto& task) { survey.for_each(count, task); });
    confirm_unchanged_files(survey);
  }
  feed_survey(seed_, survey, top, job, [&](const std::function<void()>& step) {
    if (must_end_survey_()) throw Cancelled();
    if (job == JobState::ended) {
      step();
    } else {
      ignore_io_error(step);
    }
  });
  return survey.bytes();
}

// Comparing bytes is most of the last survey's work, and unlike the feeding it can be done in parallel.
void LocalStager::confirm_unchanged_files(LocalSurvey& survey) {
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

void LocalStager::check_limit(uint64_t bytes) {
  if (bytes <= limit_.value_or(UINT64_MAX)) return;
  limit_.reset();
  on_limit_();
}

}  // namespace canny::directory
