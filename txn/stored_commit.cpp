// Commits a stored transaction that is held, stalled or half published. A removal without a manifest is here
// too, because it takes the place of a commit.
#include <fmt/core.h>

#include <exception>
#include <utility>

#include "txn/api/transaction_errors.hpp"
#include "txn/base/escape.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/commit.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/lost_outputs.hpp"
#include "txn/publish/plan_progress.hpp"
#include "txn/publish/recovery.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/publish/trash.hpp"
#include "txn/publish/undo_commit.hpp"
#include "txn/stored.hpp"
#include "txn/stored_internal.hpp"
#include "txn/transaction.hpp"

namespace canny {
namespace {

bool exists_on_target(OpenTarget& target, const Path& path) {
  bool exists = false;
  retry_transient(target.options(), [&] {
    std::optional<Directory> directory = target.root().open_directory(".");
    for (const Path& name : path.parent_path()) {
      if (directory) directory = directory->find_directory(name.native());
    }
    exists = directory && directory->at(path.filename().native()).exists();
  });
  return exists;
}

// Returns the outputs that have disappeared from staged trees while the transaction was held. Throws Conflict
// unless the commit may continue without them. That needs OnConflict::theirs, and none of the missing outputs
// may have an old version, which the commit would delete.
std::vector<Problem> check_staged_trees(OpenTarget& target, Manifest& manifest, OnConflict on_conflict) {
  target.options().report_phase(CommitPhase::checking);
  const ManifestContents contents = manifest.read(WithOutputs::yes);
  PlanProgress progress(target, *contents.changes);
  std::vector<Problem> lost = lost_outputs(target, contents, *contents.changes, progress);
  ConflictRemedy remedy = ConflictRemedy::theirs;
  for (Problem& problem : lost) {
    if (!exists_on_target(target, problem.path)) continue;
    problem.reason = lost_replacement;
    remedy = ConflictRemedy::none;
  }
  if (lost.empty() || (on_conflict == OnConflict::theirs && remedy == ConflictRemedy::theirs)) return lost;
  release_lock(target, manifest.id());  // A previous owner may have died while it held the lock.
  throw Conflict(std::move(lost), remedy);
}

// Commits a transaction in the state `ready`. This moves the changes out of `contents`.
CommitReport commit_logged_changes(OpenTarget& target, Manifest& manifest, ManifestContents& contents,
                                   const CommitRequest& request) {
  // All output is on the target, so any saved output is no longer needed.
  if (const auto saved_in = find_saved_output(*contents.header, request.saved_in))
    delete_saved_output(*saved_in, manifest.id());
  const std::vector<Problem> lost = check_staged_trees(target, manifest, request.on_conflict);
  CommitReport report =
      run_commit(target, manifest, request.on_conflict, [&] { return std::move(*contents.changes); });
  report.skipped.insert(report.skipped.end(), lost.begin(), lost.end());
  for (const Problem& problem : lost) report.unpublished.insert(problem.path + '/');
  return report;
}

// Commits a transaction that has not reached the state `ready`. Only saved output makes that possible.
CommitResult commit_saved_output(OpenTarget& target, Manifest& manifest, const ManifestContents& contents,
                                 const CommitRequest& request) {
  const std::optional<Path> saved_in =
      contents.header ? find_saved_output(*contents.header, request.saved_in) : std::nullopt;
  if (saved_in && manifest.state() != ManifestState::dropped) {
    manifest.enter(ManifestState::stalled);
    Transaction transaction(target, manifest, *contents.header, *saved_in);
    CommitResult result{transaction.commit(request.on_conflict)};
    transaction.visit_outputs([&](const Output& output) { result.outputs.push_back(output); });
    return result;
  }
  if (manifest.state() == ManifestState::stalled) {
    const ManifestHeader& header = *contents.header;
    throw Error(
        ErrorKind::io,
        fmt::format("part of transaction {} is only in {} on {}, and is not to be found here", header.id,
                    escape(header.rescue.empty() ? header.scratch : header.rescue), header.host),
        fmt::format("commit it on that node; or save what has shipped with: canny export {} DIR", header.id));
  }
  throw Error(
      ErrorKind::usage,
      fmt::format("transaction {} ended before all of its output had shipped", manifest.id()),
      fmt::format("save what there is with: canny export {0} DIR; discard it with: canny rollback {0}",
                  manifest.id()));
}

}  // namespace

CommitResult commit_held(const TargetOptions& options, std::string_view id, const CommitRequest& request) {
  const auto target = open_target_with_retries(options);
  std::vector<Output> outputs = read_logged_outputs(*target, id);
  auto [manifest, contents] = take_over_transaction(*target, id, request.takeover, request.saved_in);
  try {
    // The recovery table says how far the transaction got. Where a recovery would hold it, this commits it.
    switch (recovery_action(manifest->state())) {
      case RecoveryAction::roll_back:
      case RecoveryAction::keep: return commit_saved_output(*target, *manifest, contents, request);
      case RecoveryAction::finish_commit:
        return {finish_commit(*target, *manifest, *contents.plan), std::move(outputs)};
      case RecoveryAction::undo_and_hold: undo_commit(*target, *manifest, *contents.plan); break;
      case RecoveryAction::unlock_and_hold: break;
    }
    return {commit_logged_changes(*target, *manifest, contents, request), std::move(outputs)};
  } catch (const std::exception& error) {
    if (manifest->owner()) {
      log_if_conflict(*manifest, error);
      release_ownership(*manifest);
    }
    throw;
  }
}

CommitReport remove_without_manifest(const TargetOptions& options, const std::string& name) {
  return remove_by_trash(*open_target_with_retries(options), name);
}

}  // namespace canny
