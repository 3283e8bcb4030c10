#include "cli/lookup/endings.hpp"

#include <algorithm>

#include "cli/lookup/messages.hpp"
#include "cli/lookup/stored_evidence.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/report/progress.hpp"
#include "cli/report/receipt.hpp"
#include "cli/report/system_log.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

CommitResult commit_with_progress(const FoundTransaction& found, const CommitRequest& request) {
  const bool is_shipped = found.stored->state != ManifestState::stalled;
  std::atomic<CommitPhase> phase = is_shipped ? CommitPhase::checking : CommitPhase::shipping;
  TargetOptions target = found.target;
  target.phase = &phase;
  // This process cannot watch a stalled transaction's backlog shrink, so it shows no bar.
  std::optional<ProgressDisplay> progress;
  if (log::enabled(log::Level::notice)) {
    Statistics statistics = found.as_receipt().statistics;
    statistics.shipping_error.clear();
    statistics.drain_estimate = {};
    progress.emplace([statistics] { return statistics; }, [] { return std::nullopt; }, phase);
  }
  return commit_held(target, found.id, request);
}

}  // namespace

std::optional<TransactionStatus> outcome_after_failure(const FoundTransaction& found) {
  try {
    const std::vector<StoredTransaction> all = transactions_in(found.target, FollowTargets::no);
    const auto listed = std::ranges::find(all, found.id, &StoredTransaction::id);
    if (listed == all.end() || !listed->is_mine || !listed->damage.empty()) return std::nullopt;
    const StoredTransaction stored = with_all_branches(found.target, *listed);
    if (stored.commit_obstacle) return std::nullopt;
    const bool is_ours = !stored.owner || stored.owner == Owner::this_process(found.target.run_id);
    if (!is_ours) return std::nullopt;
    if (stored.state == ManifestState::ready) return TransactionStatus::held;
    if (stored.state == ManifestState::stalled) return TransactionStatus::stalled;
    return is_half_published(stored.state) ? std::optional(TransactionStatus::half_published) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Receipt failure_receipt(const FoundTransaction& found, TransactionStatus outcome, const Error& error) {
  Receipt receipt = found.as_receipt();
  receipt.outcome = outcome;
  receipt.reason.clear();
  if (outcome == TransactionStatus::stalled) {
    const Receipt waiting = found.as_waiting_receipt();
    receipt.saved_in = waiting.saved_in;
    receipt.can_reach_saved_output = waiting.can_reach_saved_output;
    // Without a receipt, output that was saved on another node cannot be told from output that was lost.
    if (receipt.saved_in.empty() && receipt.host != Owner::this_process().host)
      receipt.saved_in = found.stored->scratch;
  }
  receipt.unmatched_globs.clear();
  receipt.hint.clear();
  receipt.error_report.reset();
  receipt.note_failure(error);
  return receipt;
}

void save_failure(const FoundTransaction& found, const Receipt& failure) {
  if (!found.receipt || found.receipt->has_ended()) return;
  Receipt receipt = *found.receipt;
  receipt.outcome = failure.outcome;
  receipt.error_report = failure.error_report;
  ReceiptStore(ReceiptStore::Mode::write).save(receipt);
}

Receipt save_ending(Receipt receipt, TransactionStatus outcome, const std::vector<Output>& outputs) {
  receipt.outcome = outcome;
  receipt.exit_status = 0;
  if (outcome == TransactionStatus::committed) receipt.fail_for_leftovers();
  if (outcome == TransactionStatus::rolled_back && receipt.is_undo_incomplete)
    receipt.exit_status = static_cast<int>(ErrorKind::io);
  receipt.error_report.reset();
  receipt.saved_in.clear();
  receipt.statistics.backlog_entries = 0;
  receipt.statistics.backlog_bytes = 0;
  receipt.statistics.drain_estimate = {};
  receipt.statistics.shipping_error.clear();
  ReceiptStore(ReceiptStore::Mode::write).save(receipt, [&](const auto& visit) {
    for (const Output& output : outputs) visit(output);
  });
  Receipt logged = receipt;
  // After a rollback, the line of the hold has already counted the time that the job waited.
  if (outcome == TransactionStatus::rolled_back) logged.waited = {};
  log_to_system(logged);
  // The saved receipt says how the job went, but this command need not repeat that.
  receipt.reason.clear();
  receipt.unmatched_globs.clear();
  receipt.hint.clear();
  return receipt;
}

Receipt commit_found(const FoundTransaction& found, const CommitRequest& request) {
  const Clock::time_point start = Clock::now();
  Receipt receipt = found.as_receipt();
  CommitResult result;
  try {
    result = commit_with_progress(found, request);
  } catch (const Error& error) {
    const std::optional<TransactionStatus> outcome = outcome_after_failure(found);
    if (!outcome) throw;
    receipt = failure_receipt(found, *outcome, error);
    if (request.saved_in && is_saved_in(*request.saved_in, found.id)) {
      receipt.saved_in = *request.saved_in;
      receipt.can_reach_saved_output = true;
    }
    if (dynamic_cast<const Cancelled*>(&error) == nullptr && receipt.can_reach_saved_output)
      save_failure(found, receipt);
    return receipt;
  }
  result.report.kept_until = std::max(result.report.kept_until, receipt.report.kept_until);
  receipt.report = std::move(result.report);
  if (receipt.report.kept_until != 0) {
    receipt.keep_old = std::max(receipt.keep_old, request.keep_old.value_or(receipt.keep_old));
  } else {
    receipt.keep_old = {};
    if (request.keep_old.value_or(receipt.keep_old).count() > 0)
      log::warning("no old versions were kept, because this commit or move had begun without --keep-old");
  }
  for (Output& output : result.outputs) output.complete = true;
  receipt.waited = since(start);
  receipt.elapsed += receipt.waited;
  receipt = save_ending(std::move(receipt), TransactionStatus::committed, result.outputs);
  receipt.elapsed = receipt.waited;
  receipt.shipped_early.reset();
  return receipt;
}

Receipt roll_back_found(const FoundTransaction& found, Takeover takeover, std::chrono::seconds keep_evidence,
                        const std::optional<Path>& saved_in) {
  Receipt receipt = found.as_receipt();
  const Evidence evidence =
      keep_evidence.count() > 0 ? collect_stored_evidence(found, takeover, saved_in) : Evidence{};
  if (found.kept_without_manifest) {
    for (const SavedBranch& branch : saved_branches_of(found))
      discard_saved_output(branch.target, found.id, branch.saved_in);
  } else {
    // The receipt says that its targets are unchanged, so it must not name one that canny has not seen.
    std::vector<Path> targets = receipt.targets();
    for (const Path& unseen : roll_back(found.target, found.id, takeover, saved_in))
      std::erase(targets, unseen);
    if (!targets.empty()) receipt.set_targets(targets);
    if (found.is_empty_remnant() && receipt.outcome != TransactionStatus::rolled_back)
      throw not_on_target_error(found);
  }
  ReceiptStore(ReceiptStore::Mode::write).save_evidence(receipt, evidence, keep_evidence);
  return save_ending(std::move(receipt), TransactionStatus::rolled_back, {});
}

}  // namespace canny
