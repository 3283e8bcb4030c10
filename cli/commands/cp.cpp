#include <utility>
#include <vector>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/tools.hpp"
#include "cli/driver/driver.hpp"
#include "cli/driver/transaction_options.hpp"
#include "cli/lookup/covered_target.hpp"
#include "job/process/cancellation.hpp"
#include "job/process/initial_state.hpp"
#include "stagers/common/dry_run_sink.hpp"
#include "stagers/copy/copy.hpp"
#include "stagers/copy/move.hpp"
#include "stagers/copy/move_branches.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

// --move may remove the sources only when the copy is published and can no longer be rolled back.
void check_move(const Invocation& invocation, const CopyPlan& plan) {
  if (invocation.has("hold")) {
    throw Error(ErrorKind::usage, "--move cannot be held, because a later commit may not reach the sources",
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

// Appends a branch for each other file system with sources. A source in a job's target is left out, because
// its removal is already a part of the job's transaction.
void add_source_branches(const CopyPlan& plan, std::vector<TransactionOptions>& options) {
  for (const Path& path : source_targets(plan, SourceScope::other_file_systems)) {
    if (joins_job(path) || options.size() == max_targets) continue;
    TransactionOptions source = options.front();
    source.target.path = path;
    source.branch.is_move_source = true;
    options.push_back(std::move(source));
  }
}

// An undo must bring the sources back, so with --keep-old their removal is an ordinary part of the commit. No
// target may lie in another, so this may move the destination's target up.
std::vector<TransactionOptions> options_for_kept_move(const Invocation& invocation, CopyPlan& plan) {
  std::vector<Path> paths{plan.destination.target};
  for (const Path& path : source_targets(plan, SourceScope::all)) {
    if (!joins_job(path)) paths.push_back(path);
  }
  paths = merge_targets(paths);
  for (Destination& destination = plan.destination; destination.target != paths.front();) {
    destination.below.insert(destination.below.begin(), destination.target.filename().native());
    destination.target = destination.target.parent_path();
  }
  std::vector<TransactionOptions> options;
  options.reserve(paths.size());
  for (const Path& path : paths) options.push_back(tool_options(invocation, path));
  return options;
}

int run_cp(const Invocation& invocation) {
  const std::vector<std::string> sources(invocation.operands.begin(), invocation.operands.end() - 1);
  CopyPlan plan = plan_copy(sources, invocation.operands.back(),
                            invocation.has("no-target-directory") ? LastOperandMeaning::name
                                                                  : LastOperandMeaning::directory_or_name);
  const bool moves = invocation.has("move");
  if (moves) check_move(invocation, plan);
  const Path destination = plan.destination.path() / (plan.items.size() == 1 ? plan.items.front().name : "");
  const bool keeps_sources = moves && usable_keep_old(invocation, plan.destination.target).count() > 0;
  std::vector options = keeps_sources ? options_for_kept_move(invocation, plan)
                                      : std::vector{tool_options(invocation, plan.destination.target)};
  // A transaction in S3 has no other branches, so there the sources are removed after the commit.
  if (moves && !keeps_sources && !options.front().target.is_object_store())
    add_source_branches(plan, options);
  const Path target = plan.destination.target;
  CopyStager copy(std::move(plan), original_umask(), options.front().scratch, cancel_on_signals());

  if (invocation.has("dry-run")) {
    DryRunSink dry_run = dry_run_sink(options.front().target);
    copy.add_changes(dry_run);
    return report_dry_run(invocation, target, dry_run.outputs());
  }
  const auto write_output = [&](CliDriver& driver) {
    driver.receipt().destination = destination;
    WorkspaceSink sink = workspace_sink(driver);
    copy.ignore_names_of(driver.transaction().id());
    copy.add_changes(sink);
    for (size_t i = keeps_sources ? 0 : 1; i < options.size(); ++i)
      add_source_removals(copy.sources(), options[i].target.path, driver.workspace(i));
  };
  const auto remove_other_sources = [&](CommitReport& report) {
    if (!moves) return;
    // remove_sources() names these sources again, as the user typed them.
    std::erase_if(report.leftovers, [](const Problem& kept) { return kept.path.starts_with('/'); });
    for (Problem& kept : keeps_sources ? remaining_sources(copy.sources())
                                       : remove_sources(copy.sources(), cancel_on_signals())) {
      report.leftovers.push_back(std::move(kept));
    }
  };
  try {
    return run_tool_transaction(invocation, options, write_output, remove_other_sources);
  } catch (const Error& error) {
    // run_tool_transaction() throws only if the transaction cannot begin. A full disk is a common reason to
    // move.
    if (options.size() == 1 || keeps_sources || cancel_on_signals() || error.kind() == ErrorKind::busy) throw;
    log::debug("beginning again without the sources' file systems: {}", error.what());
  }
  options.resize(1);
  return run_tool_transaction(invocation, options, write_output, remove_other_sources);
}

}  // namespace

Command cp_command() {
  return with_tool_options({
      .name = "cp",
      .summary = "Copy or move files and trees, all or nothing",
      .examples = {{"canny cp $TMPDIR/results /proj/run7",
                    "Make /proj/run7/results, or /proj/run7 if it is missing."},
                   {"canny cp --move $TMPDIR/. /proj/run7", "Move all that $TMPDIR holds into /proj/run7."},
                   {"canny cp results s3://lab/run7",
                    "Make results/a.h5 the object run7/a.h5 in the bucket lab."}},
      .description =
          "As cp -a, but group and ACLs come from the destination, and the copy appears only once all "
          "of it is on the disk. A source that changes while it is read fails the copy.\n"
          "DEST may be s3://BUCKET/PREFIX. With a slash at its end, no PREFIX or several sources, the "
          "sources go below it under their names. Otherwise it is the name of the copy.",
      .operands = {"SOURCE... DEST", 2, OperandSpec::any},
      .options = {{"move", "", "Remove what was copied"},
                  {"no-target-directory", "", "Make DEST itself the copy, even if it is a directory", "T"},
                  {"archive", "", "Accepted for habit's sake: it always applies", "aprR"}},
      .run = run_cp,
  });
}

}  // namespace canny
