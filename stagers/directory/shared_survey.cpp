#include "stagers/directory/shared_survey.hpp"

#include <thread>

#include "stagers/directory/survey_feed.hpp"
#include "txn/base/acl.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/multinode_layout.hpp"
#include "txn/shared/shared_directory.hpp"
#include "txn/shared/shared_directory_scan.hpp"

namespace canny::directory {

void survey_shared_directory(Transaction& transaction, Seed& seed,
                             const std::set<std::string>& kept_directories,
                             const std::function<bool()>& must_give_up) {
  OpenTarget& target = transaction.target();
  SharedDirectory& shared = *transaction.shared_directory();
  const std::string name = shared_directory_name(transaction.id());
  const Attempt attempt = [&](const std::function<void()>& step) {
    if (must_give_up()) throw Cancelled();
    retry_transient(target.options(), step);
  };
  const ForEach for_each = [&](size_t count, const std::function<void(size_t)>& task) {
    target.pool().for_each(count, [&](size_t i) { attempt([&] { task(i); }); });
  };

  // A stale answer would make a file that another node has changed look unchanged.
  std::this_thread::sleep_for(shared.directory().cache_lifetime());
  shared.require_existence();
  Mirror& mirror = seed.mirror();
  Attributes top;
  attempt([&] {
    top = target.root().at(name).stat(Freshness::fresh);
    if (const std::optional<std::string> value = target.root().at(name).xattr(acl::nfs4_key))
      mirror.xattrs().note_nfs4_acl(top, *value);
  });
  attempt([&] {
    if ((top.mode & S_IRWXU) != S_IRWXU) target.root().at(name).set_permissions(top.permissions() | S_IRWXU);
    target.root().sync();  // The plan depends on the shared directory's own name.
  });
  SharedDirectoryScan survey(target, seed.directory(), SharedDirectoryScan::Purpose::sync_and_unlock);
  // Entries that went with the directory must not count as removed by the job.
  shared.require_existence();

  for (const auto& [index, value] : survey.acls_before_unlock())
    mirror.xattrs().note_nfs4_acl(survey.entries()[index].attributes, value);
  mirror.begin_pass(JobState::ended);
  attempt([&] { mirror.keep_directories(survey, kept_directories); });
  mirror.examine_seeded(survey, for_each);
  AdoptionFeed adoption(transaction.workspace(), mirror, survey, for_each, name);
  feed_survey(seed, survey, mirror.root(), JobState::ended, attempt, &adoption);
  mirror.end_pass();
  mirror.finish();
  adoption.note_last_close();
  attempt([&] { seed.feed_changes(top); });
  const bool has_saved_logs = seed.append_to_logs();
  shared.set_state(SharedDirectory::State::surveyed);
  if (!has_saved_logs) {
    throw Error(ErrorKind::io, "what the job wrote under its log's name is only in " + name +
                                   " in the target, so copy it from there before you commit or roll back");
  }
}

}  // namespace canny::directory
