#include <set>
#include <utility>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/tools.hpp"
#include "cli/driver/driver.hpp"
#include "cli/report/receipt.hpp"
#include "job/process/cancellation.hpp"
#include "stagers/remove/remove.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

// Prints the receipt of a removal that ran without a transaction.
int report_removal(const Invocation& invocation, Receipt receipt) {
  receipt.outcome = TransactionStatus::committed;
  receipt.host = Owner::this_process().host;
  receipt.fail_for_leftovers();
  print(receipt, invocation.format());
  return receipt.exit_status;
}

int remove_from_full_target(const Invocation& invocation, const RemovalPlan& plan,
                            TransactionOptions options) {
  log::notice("{} has no room for a manifest, so the operands go one by one", escape(plan.target.string()));
  const Clock::time_point start = Clock::now();
  options.target.cancel = &cancel_on_signals();
  Receipt receipt{.target = plan.target, .job = options.job, .began = Timestamp::now()};
  receipt.report = remove_one_by_one(plan, options.target);
  std::set<std::string> left;
  for (const Problem& leftover : receipt.report.leftovers) left.insert(leftover.path);
  for (const Output& item : plan.items) {
    if (!left.contains(item.path)) ++receipt.statistics.removed;
  }
  receipt.elapsed = since(start);
  return report_removal(invocation, std::move(receipt));
}

int run_rm(const Invocation& invocation) {
  const RemoveOptions flags{.recursive = invocation.has("recursive"), .force = invocation.has("force")};
  if (invocation.operands.empty() && !flags.force) throw Error(ErrorKind::usage, "rm needs a PATH to remove");
  const RemovalPlan plan = plan_removal(invocation.operands, flags);
  if (plan.items.empty() && !invocation.has("dry-run")) {
    // Like `rm -f`, print nothing, unless the caller asked for JSON.
    if (!invocation.has("json")) return 0;
    return report_removal(invocation, {.job = {.kind = "rm"}, .began = Timestamp::now()});
  }
  if (plan.items.empty()) return report_dry_run(invocation, {}, {});
  const TransactionOptions options = tool_options(invocation, plan.target);
  if (invocation.has("dry-run")) return report_dry_run(invocation, plan.target, plan.items);
  try {
    return run_tool_transaction(invocation, {options},
                                [&](CliDriver& driver) { add_removals(plan, driver.workspace()); });
  } catch (const IoError& error) {
    // run_tool_transaction() throws only if the transaction cannot begin.
    if (!error.is_out_of_space() || invocation.has("hold")) throw;
    return remove_from_full_target(invocation, plan, options);
  }
}

}  // namespace

Command rm_command() {
  return with_tool_options({
      .name = "rm",
      .summary = "Remove files and trees in one step, then delete them in parallel",
      .examples = {{"canny rm -r /proj/old-run", "Remove a tree."},
                   {"canny rm -r --hold /proj/old-run", "Prepare that, for canny commit or canny rollback."}},
      .description =
          "A tree vanishes in one rename. No symlink is followed and no other file system entered. "
          "What cannot be deleted is named, and left under its real name. It works on a full quota.",
      .operands = {"PATH...", 0, OperandSpec::any},
      .options = {{"recursive", "", "Remove directories and all that they hold", "rR"},
                  {"force", "", "Ignore a PATH that does not exist", "f"},
                  {"one-file-system", "", "Has no effect, because canny never enters another file system"}},
      .run = run_rm,
  });
}

}  // namespace canny
