#include <utility>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/tools.hpp"
#include "cli/driver/driver.hpp"
#include "cli/lookup/covered_target.hpp"
#include "job/process/cancellation.hpp"
#include "job/process/initial_state.hpp"
#include "stagers/common/dry_run_sink.hpp"
#include "stagers/copy/copy.hpp"
#include "stagers/copy/move.hpp"

namespace canny {
namespace {

// --move may remove the sources only when the copy is published and can no longer be rolled back.
void check_move(const Invocation& invocation, const CopyPlan& plan) {
  if (invocation.has("hold")) {
    throw Error(ErrorKind::usage, "--move cannot be held: the sources go only after the commit",
                "copy with --hold, and remove them after canny commit");
  }
  if (invocation.settings.on_conflict == OnConflict::theirs) {
    throw Error(ErrorKind::usage, "--move would remove sources that --on-conflict=theirs leaves uncopied");
  }
  for (const CopyItem& item : plan.items) {
    if (!joins_job(plan.destination.path() / item.name)) continue;
    throw Error(ErrorKind::usage,
                "--move into a job's transaction would lose the sources if the job rolled back",
                "leave out --move");
  }
}

int run_cp(const Invocation& invocation) {
  const std::vector<std::string> sources(invocation.operands.begin(), invocation.operands.end() - 1);
  CopyPlan plan = plan_copy(sources, invocation.operands.back(),
                            invocation.has("no-target-directory") ? LastOperandMeaning::name
                                                                  : LastOperandMeaning::directory_or_name);
  const bool moves = invocation.has("move");
  if (moves) check_move(invocation, plan);
  const Path target = plan.destination.target;
  const Path destination = plan.destination.path() / (plan.items.size() == 1 ? plan.items.front().name : "");
  TransactionOptions options = tool_options(invocation, target);
  CopyStager copy(std::move(plan), original_umask(), options.scratch, cancel_on_signals());

  if (invocation.has("dry-run")) {
    DryRunSink dry_run(target);
    copy.add_changes(dry_run);
    return report_dry_run(invocation, target, dry_run.outputs());
  }
  const auto write_output = [&](CliDriver& driver) {
    driver.receipt().destination = destination;
    WorkspaceSink sink(driver.workspace());
    copy.add_changes(sink);
  };
  return run_tool_transaction(invocation, {std::move(options)}, write_output, [&](CommitReport& report) {
    if (!moves) return;
    for (Problem& kept : remove_sources(copy.sources(), cancel_on_signals())) {
      report.leftovers.push_back(std::move(kept));
    }
  });
}

}  // namespace

Command cp_command() {
  return with_tool_options({
      .name = "cp",
      .summary = "Copy or move files and trees, all or nothing",
      .examples = {{"canny cp $TMPDIR/results /proj/run7",
                    "Make /proj/run7/results, or /proj/run7 if it is missing."},
                   {"canny cp --move $TMPDIR/. /proj/run7", "Move all that $TMPDIR holds into /proj/run7."}},
      .description =
          "As cp -a, but group and ACLs come from the destination, and the copy appears only once all "
          "of it is on the disk. A source that changes while it is read fails the copy.",
      .operands = {"SOURCE... DEST", 2, OperandSpec::any},
      .options = {{"move", "", "Remove what was copied, after the commit"},
                  {"no-target-directory", "", "Make DEST itself the copy, even if it is a directory", "T"},
                  {"archive", "", "Accepted for habit's sake: it always applies", "aprR"}},
      .run = run_cp,
  });
}

}  // namespace canny
