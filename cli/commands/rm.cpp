#include <set>
#include <utility>
#include <vector>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/tools.hpp"
#include "cli/driver/driver.hpp"
#include "cli/lookup/covered_target.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/report/receipt.hpp"
#include "cli/settings/target.hpp"
#include "job/process/cancellation.hpp"
#include "stagers/remove/remove.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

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

// A report gives the paths in any target but the first in full.
std::string reported_path(const std::vector<RemovalPlan>& plans, const RemovalPlan& plan,
                          const std::string& path) {
  return &plan == plans.data() ? path : (plan.target / path).native();
}

int remove_from_full_target(const Invocation& invocation, const std::vector<RemovalPlan>& plans,
                            TransactionOptions options) {
  log::notice("{} has no room for a manifest, so the operands go one by one",
              plans.size() == 1 ? escape(plans.front().target.string()) : "one of the file systems");
  const Clock::time_point start = Clock::now();
  options.target.cancel = &cancel_on_signals();
  Receipt receipt{.target = plans.front().target, .job = options.job, .began = Timestamp::now()};
  for (const RemovalPlan& plan : plans) {
    if (&plan != plans.data()) receipt.other_targets.push_back(plan.target);
    std::set<std::string> left;
    for (const Problem& leftover : remove_one_by_one(plan, options.target).leftovers) {
      left.insert(leftover.path);
      receipt.report.leftovers.push_back({reported_path(plans, plan, leftover.path), leftover.reason});
    }
    for (const Output& item : plan.items) {
      if (!left.contains(item.path)) ++receipt.statistics.removed;
    }
  }
  receipt.elapsed = since(start);
  return report_removal(invocation, std::move(receipt));
}

std::vector<TransactionOptions> options_for(const Invocation& invocation,
                                            const std::vector<RemovalPlan>& plans) {
  std::vector<TransactionOptions> options;
  for (const RemovalPlan& plan : plans) {
    if (joins_job(plan.target) != joins_job(plans.front().target)) {
      throw Error(ErrorKind::usage,
                  "one transaction cannot remove all of these: only some of them are in the job's target",
                  "remove them with one command for each place");
    }
    options.push_back(tool_options(invocation, plan.target));
  }
  return options;
}

std::vector<Output> all_items(const std::vector<RemovalPlan>& plans) {
  std::vector<Output> items;
  for (const RemovalPlan& plan : plans) {
    for (const Output& item : plan.items)
      items.emplace_back(item).path = reported_path(plans, plan, item.path);
  }
  return items;
}

// A commit does not search a tree that it keeps, so that it can return at once. But the index knows the
// user's own transactions.
void require_no_own_transaction_in(const std::vector<RemovalPlan>& plans, const Settings& settings) {
  std::vector<Path> removed;
  for (const RemovalPlan& plan : plans) {
    for (const Output& item : plan.items) removed.push_back(plan.target / item.path);
  }
  for (const Receipt& receipt : ReceiptStore(ReceiptStore::Mode::read).indexed()) {
    for (const Path& target : receipt.targets()) {
      if (!is_within_any(target, removed) ||
          transactions_in(make_target(settings, target), FollowTargets::no).empty())
        continue;
      throw Conflict({Problem{target.native(), "holds the output of another transaction"}},
                     ConflictRemedy::none, "see: canny status " + shell_quote(target.native()));
    }
  }
}

int run_rm(const Invocation& invocation) {
  const RemoveOptions flags{.recursive = invocation.has("recursive"), .force = invocation.has("force")};
  if (invocation.operands.empty() && !flags.force) throw Error(ErrorKind::usage, "rm needs a PATH to remove");
  const std::vector<RemovalPlan> plans = plan_removal(invocation.operands, flags);
  if (plans.empty() && !invocation.has("dry-run")) {
    // Like `rm -f`, print nothing, unless the caller asked for JSON.
    if (!invocation.has("json")) return 0;
    return report_removal(invocation, {.job = {.kind = "rm"}, .began = Timestamp::now()});
  }
  if (plans.empty()) return report_dry_run(invocation, {}, {});
  const std::vector<TransactionOptions> options = options_for(invocation, plans);
  if (invocation.has("dry-run")) return report_dry_run(invocation, plans.front().target, all_items(plans));
  if (options.front().keep_old.count() > 0) require_no_own_transaction_in(plans, invocation.settings);
  try {
    return run_tool_transaction(invocation, options, [&](CliDriver& driver) {
      for (size_t i = 0; i < plans.size(); ++i) add_removals(plans[i], driver.workspace(i));
    });
  } catch (const IoError& error) {
    // run_tool_transaction() throws only if the transaction cannot begin.
    if (!error.is_out_of_space() || invocation.has("hold")) throw;
    if (options.front().keep_old.count() > 0) {
      throw Error(ErrorKind::io,
                  fmt::format("{}, so nothing can be kept, and nothing was removed", error.what()),
                  "to delete for good, add --keep-old=0");
    }
    return remove_from_full_target(invocation, plans, options.front());
  }
}

}  // namespace

Command rm_command() {
  return with_tool_options({
      .name = "rm",
      .summary = "Remove files and trees in one step, then delete them in parallel",
      .examples = {{"canny rm -r /proj/old-run", "Remove a tree."},
                   {"canny rm -r --keep-old 1d /proj/old-run",
                    "Remove it at once, and allow canny undo for a day."},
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
