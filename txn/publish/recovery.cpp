#include "txn/publish/recovery.hpp"

#include <array>
#include <exception>
#include <stdexcept>

#include "txn/api/report.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/publish/commit.hpp"
#include "txn/publish/rollback.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/publish/undo_commit.hpp"

namespace canny {
namespace {

struct RecoveryRule {
  ManifestState state;
  RecoveryAction action;
};

// No half-published state may lead to `roll_back`, because its slots hold the only copy of the old versions.
constexpr auto recovery_table = std::to_array<RecoveryRule>({
    // The job never finished, so its output may be incomplete. Nothing has been published.
    {ManifestState::open, RecoveryAction::roll_back},
    // The job has ended, and its output may have taken days to compute. The user can still commit the saved
    // output, or export what has shipped.
    {ManifestState::stalled, RecoveryAction::keep},
    // The output is complete, but the state does not say whether the owner meant to publish it. The owner may
    // have died while it held the lock.
    {ManifestState::ready, RecoveryAction::unlock_and_hold},
    // The check has passed, and the plan is logged. Some old entries have already been patched or moved.
    {ManifestState::detaching, RecoveryAction::finish_commit},
    // Other programs may already have seen some of the new entries.
    {ManifestState::attaching, RecoveryAction::finish_commit},
    // The transaction is committed. Only the clean phase remains.
    {ManifestState::done, RecoveryAction::finish_commit},
    // The commit failed, or the user asked for a rollback. An undo that has begun is always completed.
    {ManifestState::unattaching, RecoveryAction::undo_and_hold},
    // This is the second half of the same undo.
    {ManifestState::undetaching, RecoveryAction::undo_and_hold},
    // A rollback has begun, and may already have deleted some of the output.
    {ManifestState::dropped, RecoveryAction::roll_back},
});

// Returns false if an I/O error stopped the commit and the commit was undone. The state is then `ready`.
bool try_to_finish_commit(OpenTarget& target, Manifest& manifest, const Plan& plan) {
  try {
    const CommitReport report = finish_commit(target, manifest, plan);
    for (const Problem& leftover : report.leftovers) {
      log::warning("cannot remove {}: {}", escape(leftover.path), leftover.reason);
    }
    return true;
  } catch (const IoError& error) {
    if (manifest.state() != ManifestState::ready) throw;
    log::warning("{}", error.what());
    return false;
  }
}

TransactionStatus run_recovery_action(OpenTarget& target, Manifest& manifest) {
  const ManifestContents contents = manifest.read(WithOutputs::no);
  const ManifestState state =
      is_stalled(manifest.state(), contents.header) ? ManifestState::stalled : manifest.state();
  switch (recovery_action(state)) {
    case RecoveryAction::roll_back:
      drop_transaction(target, manifest, contents);
      return TransactionStatus::rolled_back;
    case RecoveryAction::keep: manifest.release(ManifestState::stalled); return TransactionStatus::stalled;
    case RecoveryAction::unlock_and_hold: abort_attempt(target, manifest); break;
    case RecoveryAction::finish_commit:
      if (try_to_finish_commit(target, manifest, *contents.plan)) return TransactionStatus::committed;
      abort_attempt(target, manifest);
      break;
    case RecoveryAction::undo_and_hold: undo_commit(target, manifest, *contents.plan); break;
  }
  manifest.release(ManifestState::ready);
  return TransactionStatus::held;
}

}  // namespace

RecoveryAction recovery_action(ManifestState state) {
  for (const RecoveryRule& rule : recovery_table) {
    if (rule.state == state) return rule.action;
  }
  throw std::logic_error("the recovery table has no row for a state");
}

TransactionStatus recover_dead_transaction(OpenTarget& target, Manifest& manifest) {
  try {
    return run_recovery_action(target, manifest);
  } catch (const std::exception&) {
    release_ownership(manifest);
    throw;
  }
}

void release_ownership(Manifest& manifest) {
  try {
    manifest.release(manifest.state());
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace canny
