#include <fmt/core.h>

#include <fmt/ranges.h>
#include <array>
#include <map>
#include <span>
#include <utility>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/lookup/covered_target.hpp"
#include "cli/lookup/endings.hpp"
#include "cli/lookup/kept_versions.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/lookup/messages.hpp"
#include "cli/lookup/stored_evidence.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/report/display_state.hpp"
#include "cli/report/json.hpp"
#include "cli/report/json_documents.hpp"
#include "cli/report/next_steps.hpp"
#include "cli/report/output_format.hpp"
#include "cli/report/receipt.hpp"
#include "cli/settings/target.hpp"
#include "job/api/error_report.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

using Result = Recovery::Result;

std::string name_of(Result result) {
  constexpr std::array names{"committed",   "rolled_back", "held",   "running",
                             "needs_force", "not_mine",    "failed", "cleaned"};
  return names.at(static_cast<size_t>(result));
}

std::vector<Recovery> predict_all(const TargetOptions& target, Takeover takeover) {
  std::vector<Recovery> recoveries;
  for (const StoredTransaction& stored : list_transactions(target)) {
    if (has_stopped_at_conflict({stored.id, target, stored})) {
      recoveries.push_back({stored, Result::failed, Error(ErrorKind::busy, stored.conflict)});
    } else {
      recoveries.push_back(predict_recovery(stored, takeover));
    }
  }
  return recoveries;
}

std::vector<Recovery> recover_all(const TargetOptions& target, Takeover takeover) {
  std::vector<Recovery> recoveries = recover(target, takeover);
  // The recovery of a commit to S3 may itself have met a conflict, which it has noted in the manifest.
  for (Recovery& recovery : recoveries) {
    if (!target.is_object_store() || !recovery.error || recovery.error->kind() != ErrorKind::busy) continue;
    ignore_io_error([&] {
      recovery.transaction =
          find_stored_transaction(target, recovery.transaction.id).value_or(recovery.transaction);
    });
  }
  return recoveries;
}

// Recovery keeps a stalled transaction too. `found` is the transaction as it was before.
std::string describe_kept(const FoundTransaction& found) {
  const Receipt receipt = found.as_waiting_receipt();
  const std::vector<NextStep> steps = next_steps(receipt);
  // If no output was saved, the reason may say where the rest is.
  const bool needs_reason =
      receipt.outcome == TransactionStatus::stalled && receipt.saved_in.empty() && !receipt.reason.empty();
  std::vector<std::string> choices;
  for (const NextStep& step : std::span(steps).first(std::min<size_t>(steps.size(), 2)))
    choices.push_back(step.purpose + ": " + step.command);
  return fmt::format("{}{}; {}", name_of(receipt.outcome), needs_reason ? ": " + receipt.reason : "",
                     fmt::join(choices, "    "));
}

std::string describe(const Recovery& recovery, const FoundTransaction& found, bool is_dry) {
  const std::string would = is_dry ? "would be " : "";
  switch (recovery.result) {
    case Result::committed:
      return would + (recovery.transaction.is_in_checkpoint
                          ? "committed as far as the checkpoint that it was making"
                          : "committed");
    case Result::rolled_back:
      return would +
             (found.as_receipt().follows_checkpoint ? "rolled back to its last checkpoint" : "rolled back");
    case Result::held: return describe_kept(found);
    case Result::running: return "running; left alone";
    case Result::cleaned:
      return "had no manifest; its empty directory " + (is_dry ? "would be" : std::string("is")) + " removed";
    case Result::needs_force:
      if (recovery.transaction.liveness == Liveness::dead) {
        return fmt::format(
            "may have saved its output in {}, which this node cannot see; recover it on {}, or discard it "
            "with: canny recover --force {}",
            escape(recovery.transaction.rescue), escape(recovery.transaction.host),
            shell_quote(found.target.path.string()));
      }
      return fmt::format("may still be running on {}; once you know that it is not: canny recover --force {}",
                         escape(recovery.transaction.owner.value_or(Owner{}).host),
                         shell_quote(found.target.path.string()));
    case Result::not_mine: return fmt::format("belongs to {}; left alone", user_of(recovery.transaction));
    case Result::failed: break;
  }
  if (has_stopped_at_conflict(found)) return describe_kept(found);
  return recovery.transaction.recovery_obstacle ? "waits for another target; left alone"
                                                : "could not be recovered";
}

void save_receipt(const Recovery& recovery, const FoundTransaction& found) {
  // Recovery has removed the next interval, which was the only sign that the job had not ended.
  if (recovery.result == Result::held && recovery.transaction.is_in_checkpoint &&
      recovery.transaction.job_ending == JobEnding::other && !found.as_receipt().has_ended())
    ReceiptStore(ReceiptStore::Mode::write).save(found.as_receipt());
  if (recovery.result != Result::committed && recovery.result != Result::rolled_back) return;
  Receipt receipt = found.as_receipt();
  if (receipt.has_ended()) return;  // Recovery only cleaned up its leftovers.
  receipt.reason += (receipt.reason.empty() ? "" : "; ") + std::string(recovered_reason);
  receipt.report = recovery.report;
  // The job died, so its receipt must not say that it succeeded.
  if (recovery.result == Result::committed && recovery.transaction.is_in_checkpoint) {
    receipt.add_checkpoint({}, std::exchange(receipt.statistics, {}));
    save_ending(std::move(receipt), TransactionStatus::rolled_back, recovery.outputs);
    return;
  }
  save_ending(
      std::move(receipt),
      recovery.result == Result::committed ? TransactionStatus::committed : TransactionStatus::rolled_back,
      recovery.outputs);
}

// Returns the evidence of the dead jobs that the recovery will roll back. The key is the id.
std::map<std::string, Evidence> evidence_of_dead(const TargetOptions& target, Takeover takeover) {
  // A half-published commit may be waiting for this recovery.
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(30);
  std::map<std::string, Evidence> evidence;
  const ReceiptStore store(ReceiptStore::Mode::read);
  // Another target may hang, and must not hold up the recovery of the transactions that have only this one.
  for (const StoredTransaction& stored : list_transactions(target, FollowTargets::no)) {
    if (Clock::now() < deadline && stored.targets.empty() && stored.state == ManifestState::open &&
        predict_recovery(stored, takeover).result == Result::rolled_back)
      evidence[stored.id] =
          collect_stored_evidence(with_receipt(target, stored, store), takeover, std::nullopt);
  }
  return evidence;
}

int recover_target(const Invocation& invocation) {
  const TargetOptions target =
      make_target(invocation.settings, directory_to_search(invocation).value_or("."));
  const bool is_dry = invocation.has("dry-run");
  const bool as_text = invocation.format() == OutputFormat::text;
  const Takeover takeover = takeover_of(invocation);
  const std::chrono::seconds keep_evidence = invocation.settings.keep_evidence;
  std::map<std::string, Evidence> evidence;
  if (!is_dry && keep_evidence.count() > 0) evidence = evidence_of_dead(target, takeover);
  const std::vector<Recovery> recoveries =
      is_dry ? predict_all(target, takeover) : recover_all(target, takeover);

  const ReceiptStore store(ReceiptStore::Mode::read);
  int status = 0;
  Json results = Json::array();
  for (const Recovery& recovery : recoveries) {
    FoundTransaction found = with_receipt(target, recovery.transaction, store);
    if (recovery.result == Result::rolled_back && !evidence[found.id].empty()) {
      found.receipt = found.as_receipt();
      ReceiptStore(ReceiptStore::Mode::write)
          .save_evidence(*found.receipt, evidence[found.id], keep_evidence);
    }
    if (!is_dry) save_receipt(recovery, found);
    Json result = to_json(found).set("result", name_of(recovery.result)).set("error", {});
    if (recovery.error) {
      const ErrorReport error_report = ErrorReport::from(*recovery.error);
      print_message(describe(error_report));
      result.set("error", to_json(error_report));
      if (recovery.result == Result::failed) status = error_report.exit_status;
    }
    if (recovery.result == Result::needs_force && status == 0) status = static_cast<int>(ErrorKind::busy);
    if (as_text) print_line(fmt::format("{}  {}", found.id, describe(recovery, found, is_dry)));
    results.push(result);
  }
  if (!is_dry) ignore_io_error([&] { list_and_expire(target, FollowTargets::no); });
  if (!as_text) print_line(Json::document({{"dry_run", is_dry}, {"transactions", results}}).dump());
  if (!warn_if_covered(target.path) && as_text && recoveries.empty())
    log::notice("nothing to recover in {}", escape(target.path.string()));
  return status;
}

}  // namespace

Command recover_command() {
  return {
      .name = "recover",
      .summary = "Finish or roll back whatever died in a directory",
      .examples = {{"canny recover out", "Leave out wholly old or wholly new after a crash."},
                   {"canny recover out --force",
                    "The same, when you know that a lost node is not coming back."},
                   {"canny recover s3://lab/run7", "The same for a prefix in S3."}},
      .description =
          "Works from the target alone, on any node. Of your transactions in DIR, by default the working "
          "directory, it finishes those that died while publishing, rolls back those that died earlier, "
          "and keeps those that are held. It leaves running ones and other users' alone, and may be "
          "killed and run again.\n"
          "To save what a dead job had written, use 'canny export' first.",
      .operands = {"[DIR]", 0, 1},
      .options = {directory_option(), force_option(), dry_run_option(), json_option()},
      .settings = {"keep-evidence", "give-up-after", "workers", "syslog"},
      .needs_watchdog = true,
      .run = recover_target,
  };
}

}  // namespace canny
