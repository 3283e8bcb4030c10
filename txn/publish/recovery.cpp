#include "txn/publish/recovery.hpp"

#include <algorithm>
#include <array>
#include <boost/range/adaptor/reversed.hpp>
#include <exception>
#include <stdexcept>
#include <utility>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/publish/commit.hpp"
#include "txn/publish/rollback.hpp"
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
bool try_to_finish_commit(StoredBranches& transaction, CommitReport& report) {
  try {
    report = finish_commit(transaction.branches());
    for (const Problem& leftover : report.leftovers) {
      log::warning("cannot remove {}: {}", escape(leftover.path), leftover.reason);
    }
    for (const auto& [path, copy] : report.conflict_copies)
      log::warning("{} had a conflict, and is published as {}", escape(path), escape(copy.path));
    return true;
  } catch (const IoError& error) {
    if (transaction.state() != ManifestState::ready) throw;
    log::warning("{}", error.what());
    return false;
  }
}

TransactionStatus run_recovery_action(StoredBranches& transaction, CommitReport& report) {
  TransactionStatus status = TransactionStatus::held;
  switch (recovery_action(transaction.state())) {
    case RecoveryAction::roll_back: undo_and_drop(transaction); return TransactionStatus::rolled_back;
    case RecoveryAction::keep: status = TransactionStatus::stalled; break;
    case RecoveryAction::finish_commit:
      if (try_to_finish_commit(transaction, report)) return TransactionStatus::committed;
      [[fallthrough]];
    // In a branch that is `ready`, the undo only deletes the undo data and releases the lock.
    case RecoveryAction::unlock_and_hold:
    case RecoveryAction::undo_and_hold: undo_commit(transaction.branches()); break;
  }
  for (const StoredBranch& branch : boost::adaptors::reverse(transaction.found())) {
    const bool is_ready = branch.manifest->state() == ManifestState::ready;
    branch.manifest->release(is_ready ? ManifestState::ready : ManifestState::stalled);
  }
  return status;
}

}  // namespace

RecoveryAction recovery_action(ManifestState state) {
  for (const RecoveryRule& rule : recovery_table) {
    if (rule.state == state) return rule.action;
  }
  throw std::logic_error("the recovery table has no row for a state");
}

TransactionStatus recover_dead_transaction(StoredBranches& transaction, CommitReport* report) {
  CommitReport unused;
  try {
    return run_recovery_action(transaction, report != nullptr ? *report : unused);
  } catch (const std::exception&) {
    transaction.release();
    throw;
  }
}

void undo_and_drop(StoredBranches& transaction) {
  const std::vector<Branch> branches = transaction.branches();
  if (std::ranges::any_of(branches, [](const Branch& branch) { return branch.plan != nullptr; }))
    undo_commit(branches);
  std::vector<ManifestContents> contents;
  for (const StoredBranch& branch : transaction.found())
    contents.push_back({.header = branch.contents.header, .directories = branch.contents.directories});
  drop_transaction(branches, std::move(contents));
}

}  // namespace canny
