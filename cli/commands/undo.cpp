#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/commands/tools.hpp"
#include "cli/driver/driver.hpp"
#include "cli/driver/transaction_options.hpp"
#include "cli/lookup/kept_versions.hpp"
#include "cli/report/json_documents.hpp"
#include "cli/settings/target.hpp"
#include "job/process/cancellation.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "stagers/undo/undo.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/dry_workspace.hpp"

namespace canny {
namespace {

// Holds what a transaction has kept in one of its targets.
struct KeptBranch {
  TargetOptions target;
  std::vector<KeptInterval> intervals;
};

bool has_same_intervals(const KeptBranch& one, const KeptBranch& other) {
  const auto id_of = [](const KeptInterval& interval) { return interval.name.interval; };
  return std::ranges::equal(one.intervals, other.intervals, {}, id_of, id_of);
}

// The target in which the transaction was found may have moved since the commit.
std::vector<KeptBranch> read_branches(const FoundKept& found, const Settings& settings) {
  KeptBranch own{found.target, read_kept_intervals(found.target, found.kept)};
  const BranchInfo info = own.intervals.front().header.branch;
  if (is_copy_of_target(own.target, own.intervals.front())) {
    throw Error(
        ErrorKind::usage,
        fmt::format("{} is only a copy of {}, and {} has several targets", escape(own.target.path.native()),
                    escape(info.targets[info.index].path), found.kept.id),
        "name the original with -t to undo it in all of its targets");
  }
  std::vector<KeptBranch> branches(std::max<size_t>(info.targets.size(), 1));
  for (size_t i = 0; i < branches.size(); ++i) {
    if (i == info.index) continue;
    KeptBranch& branch = branches[i];
    branch.target = make_target(settings, info.targets[i].path);
    if (const std::optional<KeptVersions> kept = kept_in(branch.target, found.kept.id);
        kept && !kept->has_expired())
      branch.intervals = read_kept_intervals(branch.target, *kept);
    if (has_same_intervals(branch, own)) continue;
    throw Error(
        ErrorKind::io,
        fmt::format("{} cannot be undone whole, because its other target {} does not have its old versions",
                    found.kept.id, escape(branch.target.path.native())),
        "run the command on a node that can reach all of its targets");
  }
  branches[info.index] = std::move(own);
  return branches;
}

std::string choices_for(ConflictRemedy remedy, const FoundKept& found) {
  const std::string undo = "canny undo " + found.reference() + " --on-conflict=";
  std::string text = "leave those paths as they are: " + undo + "theirs";
  if (remedy != ConflictRemedy::theirs) text += "\n  put the old versions beside them: " + undo + "both";
  if (remedy == ConflictRemedy::any) text += "\n  discard those changes: " + undo + "mine";
  return text;
}

// Stages the undo of every branch, and gives the paths in any but the first in full.
UndoResult stage(const std::vector<KeptBranch>& branches, const UndoOptions& options,
                 const std::function<Workspace&(size_t)>& workspace_of) {
  UndoResult whole = add_undo(branches[0].intervals, options, workspace_of(0));
  for (size_t i = 1; i < branches.size(); ++i) {
    const auto in_full = [&](const std::string& path) { return (branches[i].target.path / path).native(); };
    const UndoResult result = add_undo(branches[i].intervals, options, workspace_of(i));
    for (const Output& change : result.changes)
      whole.changes.emplace_back(change).path = in_full(change.path);
    for (const auto& [path, reason] : result.conflicts) whole.conflicts.push_back({in_full(path), reason});
    for (const auto& [path, reason] : result.report.skipped)
      whole.report.skipped.push_back({in_full(path), reason});
    for (const auto& [path, copy] : result.report.conflict_copies)
      whole.report.conflict_copies[in_full(path)] = {in_full(copy.path), copy.is_excerpt};
    whole.remedy = common_remedy(whole.remedy, result.remedy);
  }
  return whole;
}

std::vector<TransactionOptions> options_for(const Invocation& invocation,
                                            const std::vector<KeptBranch>& branches, const std::string& id) {
  std::vector<TransactionOptions> all;
  for (const KeptBranch& branch : branches) {
    TransactionOptions& options = all.emplace_back(tool_options(invocation, branch.target.path));
    options.undoes = id;
    options.job.labels[undoes_label] = id;
  }
  return all;
}

void require_no_conflicts(UndoResult& result, const FoundKept& found) {
  if (!result.conflicts.empty())
    throw Conflict(std::move(result.conflicts), result.remedy, choices_for(result.remedy, found));
}

// Writes nothing to the targets.
UndoResult predict(const Invocation& invocation, const FoundKept& found,
                   const std::vector<KeptBranch>& branches, OnConflict on_conflict) {
  const std::vector<TransactionOptions> options = options_for(invocation, branches, found.kept.id);
  std::optional<DryWorkspace> workspace;
  UndoResult result = stage(branches, {on_conflict, true}, [&](size_t i) -> Workspace& {
    return workspace.emplace(options[i]).workspace();
  });
  require_no_conflicts(result, found);
  return result;
}

int dry_run(const Invocation& invocation, const FoundKept& found, const std::vector<KeptBranch>& branches) {
  const UndoResult result = predict(invocation, found, branches, invocation.settings.on_conflict);
  return report_dry_run(invocation, branches.front().target.path, result.changes);
}

int undo_in_transaction(Invocation invocation, const FoundKept& found,
                        const std::vector<KeptBranch>& branches) {
  // The stager settles the conflicts. One that only the commit finds has arisen a moment ago.
  const OnConflict on_conflict = std::exchange(invocation.settings.on_conflict, OnConflict::fail);
  UndoResult result;
  const auto write_output = [&](CliDriver& driver) {
    // Staging changes the times of directories. After a refusal, the next undo would take that for somebody
    // else's change, and would not restore them.
    predict(invocation, found, branches, on_conflict);
    result = stage(branches, {on_conflict}, [&](size_t i) -> Workspace& { return driver.workspace(i); });
    require_no_conflicts(result, found);
    for (const KeptBranch& branch : branches) note_undo_begins(branch.target);
  };
  const auto after_commit = [&](CommitReport& report) {
    report.skipped = std::move(result.report.skipped);
    report.conflict_copies = std::move(result.report.conflict_copies);
    if (found.receipt) ReceiptStore(ReceiptStore::Mode::read).forget_kept(found.kept.id);
    for (const KeptBranch& branch : branches)
      remove_target_if_created(branch.target, branch.intervals.back().header);
  };
  return run_tool_transaction(invocation, options_for(invocation, branches, found.kept.id), write_output,
                              after_commit);
}

// This does not need the manifests, which may be damaged.
int discard(const Invocation& invocation, const FoundKept& found) {
  const bool is_dry = invocation.has("dry-run");
  std::vector<Path> paths{found.target.path};
  try {
    const std::vector<KeptInterval> intervals = read_kept_intervals(found.target, found.kept);
    const BranchInfo& info = intervals.front().header.branch;
    const bool is_copy = is_copy_of_target(found.target, intervals.front());
    for (size_t i = 0; i < info.targets.size() && !is_copy; ++i) {
      if (i != info.index) paths.emplace_back(info.targets[i].path);
    }
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  Json targets = Json::array();
  for (const Path& path : paths) {
    TargetOptions target = make_target(invocation.settings, path);
    target.cancel = &cancel_on_signals();
    const std::optional<KeptVersions> kept = kept_in(target, found.kept.id);
    if (!kept) continue;
    if (!is_dry) discard_kept(target, *kept);
    targets.push(escape(path.native()));
    if (invocation.format() == OutputFormat::text)
      log::notice("{} the old versions that {} kept in {}", is_dry ? "would delete" : "deleted",
                  found.kept.id, escape(path.native()));
  }
  if (!is_dry && found.receipt) ReceiptStore(ReceiptStore::Mode::read).forget_kept(found.kept.id);
  if (invocation.format() == OutputFormat::json)
    print_line(Json::document({{"id", found.kept.id}, {"dry_run", is_dry}, {"targets", targets}}).dump());
  return 0;
}

int undo(const Invocation& invocation) {
  const FoundKept found = find_kept(invocation, invocation.operands.front());
  if (!found.kept.is_mine) {
    throw Error(ErrorKind::usage,
                fmt::format("the old versions that {} has kept are another user's", found.kept.id),
                "only the user who made a commit can undo it, or delete what it has kept");
  }
  if (invocation.has("discard")) return discard(invocation, found);
  if (found.kept.has_expired())
    throw Error(ErrorKind::usage,
                fmt::format("{} cannot be undone, because its old versions have expired", found.kept.id));
  const std::vector<KeptBranch> branches = read_branches(found, invocation.settings);
  return invocation.has("dry-run") ? dry_run(invocation, found, branches)
                                   : undo_in_transaction(invocation, found, branches);
}

}  // namespace

Command undo_command() {
  return {
      .name = "undo",
      .summary = "Put back what a commit with --keep-old has changed",
      .examples = {{"canny undo f3c2a7", "Return the target to its state before that transaction."},
                   {"canny undo f3c2a7 --dry-run", "List what that would change."},
                   {"canny undo f3c2a7 --discard",
                    "Keep the commit, and free the space of the old versions now."}},
      .description =
          "Removes what the transaction added, and restores what it replaced, changed, moved and removed, "
          "with all "
          "of its checkpoints. The undo is a transaction too: it happens wholly or not at all, and 'canny "
          "recover' "
          "finishes it after a crash.\n"
          "If a path that it would touch has changed since the commit, it names the path and exits with 75. "
          "--on-conflict=mine then discards those changes, theirs leaves those paths alone, and both puts "
          "the old "
          "versions beside them. After an undo, the old versions that it did not need are gone.",
      .operands = {"ID", 1, 1},
      .options = {lookup_option(),
                  {"discard", "", "Undo nothing, and delete the old versions now"},
                  dry_run_option(),
                  json_option()},
      .settings = {"on-conflict", "keep-old", "checksums", "scratch", "scratch-limit", "give-up-after",
                   "workers", "syslog"},
      .needs_watchdog = true,
      .run = undo,
  };
}

}  // namespace canny
