// The commit protocol, which doc/commit-protocol.md describes. Every commit goes through run_commit().
//
// The caller must own the manifests. After an exception, their states say what is left on the targets.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/api/transaction_options.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/plan.hpp"
#include "txn/publish/branch.hpp"

namespace canny {

// Runs a whole commit, from the prepare phase to the clean phase.
//
// `prepare` must return the changes of each branch, and leave each manifest in the state `ready`. If
// `prepare` throws, run_commit() passes the exception on and does nothing else.
//
// If a later step fails before the first branch is `done`, the commit is undone: the manifests are `ready`
// again and the locks are released. A manifest stays in a half-published state only if the undo fails too.
// `keep_old` overrides the value in the manifest.
CommitReport run_commit(Branches prepared, OnConflict on_conflict,
                        const std::function<std::vector<Plan>()>& prepare,
                        std::optional<std::chrono::seconds> keep_old = std::nullopt);

// Call this instead of run_commit() for a transaction that has changed nothing and has no slots. To commit it
// and to roll it back are then the same, and the state `dropped` needs neither the lock nor a plan. The
// caller then destroys the manifest. After a failure this returns false, and run_commit() deals with the
// cause.
bool try_to_drop_empty(OpenTarget& target, Manifest& manifest);

// Continues a commit that was interrupted in the state `detaching`, `attaching` or `done`. Each branch must
// have its plan. A failure has the same effect as in run_commit().
// Only a commit to an object store can still meet a conflict, which `on_conflict` settles.
CommitReport finish_commit(Branches interrupted, OnConflict on_conflict = OnConflict::fail);

// If the error is a Conflict, notes it in the manifest, so that any node can say why the transaction is held.
// The note is only advice, so a failure to write it is not reported.
// Nothing is noted unless the manifest is in this state.
void log_if_conflict(Manifest& manifest, const std::exception& error,
                     ManifestState state = ManifestState::ready);

}  // namespace canny
