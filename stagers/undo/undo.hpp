// The stager of `canny undo`. It reverses the plans of a committed transaction in a workspace: it removes
// what they added, moves the kept old versions back to their names, and writes back the bytes that patches
// destroyed. It also removes the kept directories, so one commit both restores the target and ends the
// keeping.
#pragma once

#include <vector>

#include "txn/api/report.hpp"
#include "txn/api/transaction_options.hpp"
#include "txn/kept.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

struct UndoOptions {
  OnConflict on_conflict = OnConflict::fail;
  bool is_dry_run = false;  // No bytes are written.
};

// The paths are relative to the target.
struct UndoResult {
  std::vector<Output> changes;  // A tree that comes back counts as one.
  // If there are conflicts, the workspace must not be committed. `remedy` settles all of them.
  std::vector<Problem> conflicts;
  ConflictRemedy remedy = ConflictRemedy::any;
  CommitReport report;  // This has the conflicts that `on_conflict` has settled.
};

// `intervals` is the result of read_kept_intervals(). The workspace's options must name their transaction in
// `undoes`.
UndoResult add_undo(const std::vector<KeptInterval>& intervals, const UndoOptions& options,
                    Workspace& workspace);

}  // namespace canny
