// Recovers all transactions on a target, or predicts the result. This file decides which transactions may be
// touched. txn/publish/recovery.cpp decides what happens to each of those.
#include <algorithm>
#include <map>
#include <utility>

#include "txn/api/transaction_errors.hpp"
#include "txn/base/log.hpp"
#include "txn/publish/recovery.hpp"
#include "txn/stored.hpp"
#include "txn/stored_internal.hpp"

namespace canny {
namespace {

// Returns the result for a transaction that recovery must leave alone, and nothing for any other.
std::optional<Recovery::Result> reason_to_skip(const StoredTransaction& stored, Takeover takeover) {
  if (!stored.is_mine) return Recovery::Result::not_mine;
  if (stored.owner && stored.liveness == Liveness::alive) return Recovery::Result::running;
  const bool may_be_running = stored.owner && stored.liveness == Liveness::unknown;
  if ((may_be_running || stored.may_be_rescued_elsewhere) && takeover != Takeover::forced)
    return Recovery::Result::needs_force;
  return std::nullopt;
}

// Finishing a commit deletes the manifest, so the outputs must be read before. The recovery continues even if
// they cannot be read.
std::vector<Output> outputs_if_publishing(const StoredBranches& transaction) {
  try {
    if (recovery_action(transaction.state()) == RecoveryAction::finish_commit)
      return read_logged_outputs(transaction);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return {};
}

Recovery recover_one(OpenTarget& target, const StoredTransaction& stored, Takeover takeover) {
  using Result = Recovery::Result;
  if (const std::optional<Result> reason = reason_to_skip(stored, takeover)) return {stored, *reason};
  try {
    if (!Manifest::find(target, stored.interval)) {
      clean_up_without_manifest(target, stored.interval);
      return {stored, stored.state == ManifestState::done ? Result::committed : Result::cleaned};
    }
    StoredBranches transaction = find_branches(target, stored.interval);
    if (std::optional<Error> obstacle = transaction.recovery_obstacle())
      return {stored, Result::failed, std::move(obstacle)};
    take_over_transaction(transaction, takeover, std::nullopt);
    std::vector<Output> outputs = outputs_if_publishing(transaction);
    CommitReport report;
    const TransactionStatus status = recover_dead_transaction(transaction, &report);
    if (status == TransactionStatus::committed || status == TransactionStatus::rolled_back)
      clean_up_missing_branches(transaction, target.options(), stored.interval);
    if (status == TransactionStatus::committed)
      return {stored, Result::committed, {}, std::move(outputs), std::move(report)};
    return {stored, status == TransactionStatus::rolled_back ? Result::rolled_back : Result::held};
  } catch (const Conflict& conflict) {
    return {stored, Result::failed, conflict};
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::busy) return {stored, Result::running};
    return {stored, Result::failed, error};
  }
}

}  // namespace

std::vector<Recovery> recover(const TargetOptions& options, Takeover takeover) {
  const auto target = open_target_with_retries(options);
  std::vector<Recovery> recoveries;
  // Those with one target come first, because another target may hang.
  std::vector<StoredTransaction> all = read_intervals(*target, FollowTargets::no);
  std::stable_partition(all.begin(), all.end(),
                        [](const StoredTransaction& stored) { return stored.targets.empty(); });
  std::map<std::string, StoredTransaction> current;
  for (const StoredTransaction& stored : current_intervals(all)) current.emplace(stored.interval, stored);
  for (const StoredTransaction& listed : all) {
    if (options.cancelled()) throw Cancelled();
    const auto found = current.find(listed.interval);
    const bool is_current = found != current.end();
    Recovery recovery =
        recover_one(*target, with_all_branches(options, is_current ? found->second : listed), takeover);
    if (is_current || recovery.error) recoveries.push_back(std::move(recovery));
  }
  return recoveries;
}

void clean_up_other_intervals(OpenTarget& target, const Intervals& intervals, Takeover takeover) {
  for (const StoredTransaction& other : intervals.others) {
    if (const std::optional<Error> error = recover_one(target, other, takeover).error)
      log::warning("{}", error->what());
  }
}

Recovery predict_recovery(const StoredTransaction& stored, Takeover takeover) {
  using Result = Recovery::Result;
  if (stored.is_mine && !stored.damage.empty())
    return {stored, Result::failed, Error(ErrorKind::bad_data, stored.damage)};
  if (const std::optional<Result> reason = reason_to_skip(stored, takeover)) return {stored, *reason};
  if (stored.recovery_obstacle) return {stored, Result::failed, stored.recovery_obstacle};
  if (stored.state == ManifestState::dropped && !stored.has_manifest) return {stored, Result::cleaned};
  switch (recovery_action(stored.state)) {
    case RecoveryAction::roll_back: return {stored, Result::rolled_back};
    case RecoveryAction::finish_commit: return {stored, Result::committed};
    case RecoveryAction::keep:
    case RecoveryAction::unlock_and_hold:
    case RecoveryAction::undo_and_hold: break;
  }
  return {stored, Result::held};
}

}  // namespace canny
