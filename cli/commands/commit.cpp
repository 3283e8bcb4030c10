#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/lookup/endings.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/lookup/messages.hpp"
#include "cli/report/progress.hpp"
#include "cli/report/receipt.hpp"
#include "job/process/cancellation.hpp"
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

Receipt publish(const FoundTransaction& found, const CommitRequest& request) {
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
  receipt.report = std::move(result.report);
  for (Output& output : result.outputs) output.complete = true;
  receipt.waited = since(start);
  receipt.elapsed += receipt.waited;
  receipt = save_ending(std::move(receipt), TransactionStatus::committed, result.outputs);
  receipt.elapsed = receipt.waited;
  receipt.shipped_early.reset();
  return receipt;
}

int commit(const Invocation& invocation) {
  FoundTransaction found = find_transaction(invocation, invocation.operands.front());
  if (!found.stored) return report_already_ended(found, TransactionStatus::committed, invocation.format());
  if (found.kept_without_manifest) throw missing_manifest_error(found);
  if (invocation.has("dry-run")) {
    return print_dry_run(found, TransactionStatus::committed, takeover_of(invocation), invocation.format());
  }

  found.target.cancel = &cancel_on_signals();
  const Receipt receipt = publish(found, {.on_conflict = invocation.settings.on_conflict,
                                          .takeover = takeover_of(invocation),
                                          .saved_in = saved_in(invocation, found)});
  print(receipt, invocation.format());
  return receipt.exit_status;
}

}  // namespace

Command commit_command() {
  return {
      .name = "commit",
      .summary = "Publish a held transaction",
      .examples = {{"canny commit f3c2a7", "Publish the transaction whose id begins so."},
                   {"canny commit 81234_17", "Publish what task 17 of Slurm job 81234 left held."},
                   {"canny commit f3c2a7 --on-conflict=mine", "Overwrite what others have changed since."}},
      .description =
          "Publishes a transaction that is held, goes on with one that stalled on a full or failing "
          "target, or finishes one that is half published. Exit status 0 means that the output is in "
          "place and synced. After any failure the transaction is kept.",
      .operands = {"ID", 1, 1},
      .options = {lookup_option(), from_option(), force_option(), dry_run_option(), json_option()},
      .settings = {"on-conflict", "give-up-after", "workers", "syslog"},
      .needs_watchdog = true,
      .run = commit,
  };
}

}  // namespace canny
