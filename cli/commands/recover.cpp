#include <fmt/core.h>

#include <array>

#include "cli/commands/commands.hpp"
#include "cli/commands/options.hpp"
#include "cli/driver/target.hpp"
#include "cli/records/lookup.hpp"
#include "cli/report/condition.hpp"
#include "cli/report/documents.hpp"
#include "cli/report/transactions.hpp"
#include "cli/report/words.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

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
  for (const StoredTransaction& stored : list_transactions(target))
    recoveries.push_back(predict_recovery(stored, takeover));
  return recoveries;
}

std::string describe(const Recovery& recovery, const Found& found, bool is_dry) {
  const std::string would = is_dry ? "would be " : "";
  switch (recovery.result) {
    case Result::committed: return would + "committed";
    case Result::rolled_back: return would + "rolled back";
    case Result::held:
      return fmt::format("held; keep: canny commit {0}    discard: canny rollback {0}", found.reference());
    case Result::running: return "running; left alone";
    case Result::cleaned:
      return "had no manifest; its empty directory " + (is_dry ? "would be" : std::string("is")) + " removed";
    case Result::needs_force:
      if (recovery.transaction.liveness == Liveness::dead) {
        return fmt::format(
            "may have saved its output in {}, which this node cannot see; recover it on {}, or discard it "
            "with: canny recover --force {}",
            escape(recovery.transaction.rescue), escape(recovery.transaction.host),
            shell_word(found.target.path.string()));
      }
      return fmt::format("may still be running on {}; once you know that it is not: canny recover --force {}",
                         escape(recovery.transaction.owner.value_or(Owner{}).host),
                         shell_word(found.target.path.string()));
    case Result::not_mine: return fmt::format("belongs to {}; left alone", user_of(recovery.transaction));
    case Result::failed: break;
  }
  return "could not be recovered";
}

void record(const Recovery& recovery, const Found& found) {
  if (recovery.result != Result::committed && recovery.result != Result::rolled_back) return;
  Receipt receipt = found.as_receipt();
  if (receipt.has_ended()) return;  // only its leftovers were cleaned
  receipt.reason = "recovered";
  record_ending(
      std::move(receipt),
      recovery.result == Result::committed ? TransactionStatus::committed : TransactionStatus::rolled_back,
      recovery.outputs);
}

int recover_target(const Invocation& invocation) {
  const TargetOptions target =
      make_target(invocation.settings, directory_to_search(invocation).value_or("."));
  const bool is_dry = invocation.has("dry-run");
  const bool as_text = invocation.format() == Format::text;
  const Takeover takeover = takeover_of(invocation);
  const std::vector<Recovery> recoveries = is_dry ? predict_all(target, takeover) : recover(target, takeover);

  const Records records(Records::Mode::read);
  int status = 0;
  Json results = Json::array();
  for (const Recovery& recovery : recoveries) {
    const Found found = found_on(target, recovery.transaction, records);
    if (!is_dry) record(recovery, found);
    Json result = to_json(found).set("result", name_of(recovery.result)).set("error", {});
    if (recovery.error) {
      const Mishap mishap = Mishap::from(*recovery.error);
      print_message(describe(mishap));
      result.set("error", to_json(mishap));
      if (recovery.result == Result::failed) status = mishap.status;
    }
    if (recovery.result == Result::needs_force && status == 0) status = static_cast<int>(Failure::busy);
    if (as_text) print_line(fmt::format("{}  {}", found.id, describe(recovery, found, is_dry)));
    results.push(result);
  }
  if (!as_text) print_line(Json::document({{"dry_run", is_dry}, {"transactions", results}}).dump());
  if (as_text && recoveries.empty()) log::notice("nothing to recover in {}", escape(target.path.string()));
  return status;
}

}  // namespace

Command recover_command() {
  return {
      .name = "recover",
      .summary = "Finish or roll back whatever died in a directory",
      .examples = {{"canny recover out", "Leave out wholly old or wholly new after a crash."},
                   {"canny recover out --force",
                    "The same, when you know that a lost node is not coming back."}},
      .description =
          "Works from the target alone, on any node. Of your transactions in DIR, by default the working "
          "directory, it finishes those that died while publishing, rolls back those that died earlier, "
          "and keeps those that are held. It leaves running ones and other users' alone, and may be "
          "killed and run again.\n"
          "To save what a dead job had written, use 'canny export' first.",
      .operands = {"[DIR]", 0, 1},
      .options = {directory_option(), force_option(), dry_run_option(), json_option()},
      .settings = {"give-up-after", "workers"},
      .is_watched = true,
      .run = recover_target,
  };
}

}  // namespace canny
