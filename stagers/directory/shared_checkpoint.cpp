#include "stagers/directory/shared_checkpoint.hpp"

#include <algorithm>
#include <thread>

#include "stagers/directory/survey_feed.hpp"
#include "txn/base/escape.hpp"
#include "txn/exec/retry.hpp"
#include "txn/shared/shared_directory.hpp"
#include "txn/shared/shared_directory_scan.hpp"

namespace canny::directory {
namespace {

// The last survey changes the mode of such an entry, but a job that goes on would see that.
void require_readable(const DirectorySurvey& survey) {
  for (size_t i = 1; i < survey.entries().size(); ++i) {
    const SurveyedEntry& entry = survey.entries()[i];
    const Attributes& found = entry.attributes;
    const uint32_t needed = found.is_directory() ? S_IRUSR | S_IXUSR : found.is_file() ? S_IRUSR : 0;
    if ((found.mode & needed) != needed) {
      throw Error(ErrorKind::usage,
                  "no checkpoint: " + escape(survey.path_of(i)) + " is not readable for you",
                  "with shared capture, a checkpoint copies the job's files");
    }
    if (found.mode == 0 || (found.is_directory() && !entry.is_listed)) {
      throw Error(ErrorKind::busy, "no checkpoint: " + escape(survey.path_of(i)) + " changed during it",
                  "wait for the script's background processes first");
    }
  }
}

// No node sees the closes of the others, so the change times give the order.
void note_newest_as_closed_last(Workspace& workspace, const Mirror& mirror) {
  std::pair<Timestamp, InodeId> newest{{}, no_inode};
  for (const auto& [id, entry] : mirror.entries()) {
    if (entry.seeded && entry.seeded->is_edited) newest = std::max(newest, {entry.seen.changed, id});
  }
  if (newest.second != no_inode) workspace.open(newest.second, Access::read).note_close_at(newest.first);
}

}  // namespace

void feed_checkpoint(Transaction& transaction, Seed& seed, DirectLinks* direct) {
  OpenTarget& target = transaction.target();
  SharedDirectory& shared = *transaction.shared_directory();
  const Attempt attempt = [&](const std::function<void()>& step) { retry_transient(target.options(), step); };
  const ForEach for_each = [&](size_t count, const std::function<void(size_t)>& task) {
    target.pool().for_each(count, [&](size_t i) { attempt([&] { task(i); }); });
  };

  // A stale answer would make a file that another node has changed look unchanged.
  std::this_thread::sleep_for(shared.directory().cache_lifetime());
  SharedDirectoryScan survey(target, seed.directory(), SharedDirectoryScan::Purpose::list);
  // Entries that went with the directory must not count as removed by the job.
  shared.require_existence();
  require_readable(survey);
  const std::vector<bool> is_direct =
      direct != nullptr ? direct->follow(survey) : std::vector<bool>(survey.entries().size());

  shared.set_state(SharedDirectory::State::seeded);
  Mirror& mirror = seed.mirror();
  mirror.begin_pass(JobState::ended);
  if (direct != nullptr) attempt([&] { mirror.keep_directories(survey, direct->directories()); });
  mirror.examine_seeded(survey, for_each);
  feed_checkpoint_survey(seed, survey, is_direct, attempt);
  mirror.end_pass();
  mirror.finish();
  note_newest_as_closed_last(transaction.workspace(), mirror);
  mirror.restart();
}

}  // namespace canny::directory
