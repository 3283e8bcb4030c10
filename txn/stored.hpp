// Transactions found on a target: looking at them, and ending them from another process or node.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/api/target_options.hpp"
#include "txn/format/state.hpp"
#include "txn/transaction.hpp"

namespace canny {

struct StoredTransaction {
  std::string id;
  uint32_t uid = 0;
  // Of another user's transaction, only the two fields above are known.
  bool is_mine = false;

  bool has_manifest = false;
  State state = State::open;
  std::optional<Owner> owner;          // none if it is held or stalled
  Liveness liveness = Liveness::dead;  // of the owner
  bool is_undo_incomplete = false;     // a commit was undone, but some old versions had been deleted
  std::string damage;                  // why the manifest cannot be read; if so, the rest is empty

  Timestamp began;
  Timestamp updated;
  JobDescription job;
  Statistics statistics;  // as last logged, a few seconds ago at most
  std::string host;       // where it began
  Path scratch;           // its private directory on that host
  // It is open, and its owner may have saved the rest in a rescue directory that this node does not have.
  bool may_be_rescued_elsewhere = false;
  std::string rescue;
};

// Oldest first. Changes nothing.
std::vector<StoredTransaction> list_transactions(const TargetOptions& options);

// By path. Throws Error with Failure::bad_data if the manifest is damaged or too new.
std::vector<Output> list_outputs(const TargetOptions& options, std::string_view id);

struct CommitRequest {
  OnConflict on_conflict = OnConflict::fail;
  Takeover takeover = Takeover::on_proof;
  // For a stalled transaction: what its saved_in() said, if that is not its scratch directory.
  std::optional<Path> saved_in;
};

struct Publication {
  CommitReport report;
  std::vector<Output> outputs;  // the skipped ones too
};

// Publishes a held or stalled transaction, or finishes a half-published one. After a Conflict or any other
// failure the transaction is kept.
Publication commit_held(const TargetOptions& options, std::string_view id, const CommitRequest& request);

// Discards a transaction that is held, stalled or dead, undoing a half-published one. It needs no free space.
void roll_back(const TargetOptions& options, std::string_view id, Takeover takeover,
               const std::optional<Path>& saved_in = std::nullopt);

// Whether the directory holds what a stalled transaction of the caller's has kept.
bool is_saved_in(const Path& directory, std::string_view id);

// Discards a stalled transaction whose manifest is gone, perhaps with the whole target.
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
    cleaned,  // only an empty directory was left, so it had either not begun or already ended
  };

  StoredTransaction transaction;  // as it was found
  Result result = Result::failed;
  std::optional<Error> error;   // why it failed
  std::vector<Output> outputs;  // if it was committed
};

// Rolls back the caller's dead open transactions, finishes the half-published ones, and keeps the held ones.
// It may be killed and run again.
std::vector<Recovery> recover(const TargetOptions& options, Takeover takeover);

struct ExportReport {
  uint64_t entries = 0;
  uint64_t bytes = 0;
  std::vector<std::string> incomplete;  // copied, with `.incomplete` added to the name
};

// Copies what a transaction has into a workspace, which belongs to another transaction.
ExportReport export_outputs(const TargetOptions& options, std::string_view id,
                            const std::optional<Path>& saved_in, Workspace& destination, InodeId directory);

// The same for a transaction whose manifest is gone. A file whose staged copy is gone too is incomplete.
ExportReport export_saved_output(const TargetOptions& options, std::string_view id, const Path& saved_in,
                                 Workspace& destination, InodeId directory);

// For a target with no room even for a manifest: removes one of its entries in one rename, then deletes it.
// recover() finishes the deletion if this is cut short.
CommitReport remove_without_manifest(const TargetOptions& options, const std::string& name);

}  // namespace canny
