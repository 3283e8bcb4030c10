// Lists, commits, rolls back and recovers the transactions that are stored on a target. The caller need not
// be the process that wrote them, and may be on another node.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/api/job_ending.hpp"
#include "txn/api/owner.hpp"
#include "txn/api/report.hpp"
#include "txn/api/target_options.hpp"
#include "txn/api/timeline.hpp"
#include "txn/api/transaction_options.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/format/state.hpp"

namespace canny {

// For a transaction with several targets, the fields describe all of the branches that were found.
struct StoredTransaction {
  std::string id;
  // The other fields describe this interval, which is the current one. See interval_id().
  std::string interval;
  // A later interval exists too, so the commit of this one is a checkpoint, and not the end of the job.
  bool is_in_checkpoint = false;
  uint32_t uid = 0;
  // If the transaction is another user's, only `id` and `uid` are known.
  bool is_mine = false;

  bool has_manifest = false;
  ManifestState state = ManifestState::open;
  std::optional<Owner> owner;          // A held or stalled transaction has no owner.
  Liveness liveness = Liveness::dead;  // This says whether the owner is alive.
  bool is_undo_incomplete = false;     // A commit was undone, but some old versions had been deleted.
  // This says why the manifest cannot be read. If it is set, nothing from the manifest's contents is known.
  std::string damage;

  Timestamp began;
  Timestamp updated;
  JobDescription job;
  Statistics statistics;  // A running transaction logged these at most a few seconds ago.
  Timeline timeline;
  std::string host;  // The transaction began on this host.
  Path scratch;      // This is the transaction's private directory on that host.
  // The state is `open`, and the owner may have saved output in a rescue directory that this node cannot see.
  bool may_be_rescued_elsewhere = false;
  std::string rescue;
  Path
      saved_in;  // If the transaction is stalled and this node can see its saved output, that output is here.

  std::string reason;  // See Transaction::log_reason().
  JobEnding job_ending = JobEnding::other;
  std::chrono::seconds keep_old{};
  // If a conflict stopped the latest attempt to commit, this is its message. Otherwise it is empty.
  std::string conflict;
  ConflictRemedy remedy = ConflictRemedy::none;

  std::vector<Path> targets;  // This is empty if the transaction has only one target.
  // These errors say that a missing branch keeps the transaction from being recovered, and from being
  // committed.
  std::optional<Error> recovery_obstacle;
  std::optional<Error> commit_obstacle;
};

// Returns the target's transactions, oldest first. This changes nothing.
std::vector<StoredTransaction> list_transactions(const TargetOptions& options,
                                                 FollowTargets follows = FollowTargets::yes);

struct TargetContents {
  std::vector<StoredTransaction> transactions;
  std::vector<KeptName> kept;  // See txn/kept.hpp.
};
// Does the same, and also returns the names of all old versions that are kept there.
TargetContents list_target(const TargetOptions& options, FollowTargets follows);

// Returns one transaction without its other branches, or nothing if it is not there.
std::optional<StoredTransaction> find_stored_transaction(const TargetOptions& options, std::string_view id);

// Returns a transaction from a listing with FollowTargets::no again, now with all of its branches. If it has
// ended since then, it is returned as it is.
StoredTransaction with_all_branches(const TargetOptions& options, StoredTransaction listed);

// The following functions act on all branches of a transaction, whichever of its targets they are given. They
// report a path in any target but the first as an absolute path.

// Returns a transaction's outputs, sorted by target and path. Throws an Error with ErrorKind::bad_data if the
// manifest is damaged, or if its format is too new.
std::vector<Output> list_outputs(const TargetOptions& options, std::string_view id);

struct CommitRequest {
  OnConflict on_conflict = OnConflict::fail;
  Takeover takeover = Takeover::if_proven_dead;
  // For a stalled transaction, this is what Transaction::saved_in() returned. It may be left out if the saved
  // output is in the scratch or rescue directory that the manifest names.
  std::optional<Path> saved_in;
  std::optional<std::chrono::seconds> keep_old;  // This overrides the value that the transaction has stored.
  bool checksums = false;  // This adds checksums to a transaction that began without them.
};

struct CommitResult {
  CommitReport report;
  std::vector<Output> outputs;  // This includes the outputs that the commit skipped.
};

// Publishes a held or stalled transaction, or finishes a half-published one. After a Conflict or any other
// failure, the transaction is kept. With Takeover::forced, a commit that has been decided is finished even if
// a branch is out of reach.
CommitResult commit_held(const TargetOptions& options, std::string_view id, const CommitRequest& request);

// Discards a transaction that is held or stalled, or whose owner has died. A half-published commit is undone
// first. This needs no free space. With Takeover::forced, it leaves out any branch that is missing.
// Returns the targets of the branches that it has not found.
std::vector<Path> roll_back(const TargetOptions& options, std::string_view id, Takeover takeover,
                            const std::optional<Path>& saved_in = std::nullopt);

// Makes an open transaction whose owner has died stalled, so that recovery keeps it for an export.
void keep_as_stalled(const TargetOptions& options, std::string_view id);

// Returns true if the directory holds the saved output of this transaction, and this user owns that output.
bool is_saved_in(const Path& directory, std::string_view id);

// Returns the directory that holds the saved output of a branch, given that of any branch, or an empty path.
Path saved_directory_of_branch(const Path& saved_in, std::string_view id, size_t branch);

// Discards one stalled branch whose manifest no longer exists. The whole target may have been deleted too.
void discard_saved_output(const TargetOptions& options, std::string_view id, const Path& saved_in);

struct Recovery {
  enum class Result {
    committed,
    rolled_back,
    held,
    running,
    needs_force,
    not_mine,
    failed,
    cleaned,  // Only an empty directory was left, so the transaction had not yet begun or had already ended.
  };

  StoredTransaction transaction;  // This is the transaction as it was before the recovery.
  Result result = Result::failed;
  std::optional<Error> error;  // This is set if the result is `failed`.
  // These two are filled in if the result is `committed`. The outputs include those that the commit skipped.
  std::vector<Output> outputs;
  CommitReport report;
};

// Recovers each of this user's transactions that has no living owner, as the table in
// txn/publish/recovery.cpp says. It is safe to kill the process and to run the recovery again. There is a
// result for the current interval of each transaction, and for any other interval that failed.
std::vector<Recovery> recover(const TargetOptions& options, Takeover takeover);

// Returns what recover() would do with the transaction if no operation failed, but without `outputs`. A
// damaged manifest is always predicted to fail, even if its owner may be alive. This does not access the
// target.
Recovery predict_recovery(const StoredTransaction& stored, Takeover takeover);

// Removes one entry from a target that has no space even for a manifest. One rename hides the entry, which is
// then deleted. If the deletion is interrupted, recover() finishes it.
CommitReport remove_without_manifest(const TargetOptions& options, const std::string& name);

}  // namespace canny
