// A transaction, as seen by the process that writes it. See doc/architecture.md.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/report.hpp"
#include "txn/target.hpp"
#include "txn/workspace.hpp"

namespace canny {

class Engine;

// Asked about a path relative to the target. Called with the tree locked, so it must not call back.
using PathFilter = std::function<bool(std::string_view path, bool is_directory)>;

enum class Writer {
  job,   // may reread, rewrite or delete what it wrote, so files wait a moment and stay in scratch
  tool,  // writes each file once, so files ship at once and small ones stay in memory
};

struct TransactionOptions {
  Target target;  // made if it is missing, and then removed by a rollback that leaves it empty
  JobDescription job;
  Writer writer = Writer::job;
  uint32_t umask = S_IWGRP | S_IWOTH;  // for a target that has to be made

  Path scratch;                           // must exist, outside the target; a private directory is made in it
  std::optional<uint64_t> scratch_limit;  // the free space bounds it in any case
  std::optional<Path> rescue;             // where output goes that cannot reach the target

  PathFilter is_direct;  // files that bypass the transaction
  PathFilter is_temp;    // entries that never ship

  // For a job on several nodes; see txn/parts.
  std::string id;           // if the other nodes know it beforehand
  bool has_stage = false;   // the job writes to a stage, and not to the workspace
  uint64_t first_slot = 0;  // of a part
};

enum class OnConflict { fail, mine, theirs };

// Where a transaction stands. Ask after an exception, to tell the user what is kept and where.
enum class Standing {
  open,            // still being written
  stalled,         // some output exists only in kept_in(); commit_held() goes on from there.
                   // If that is empty, the rest is lost, and what has shipped can only be exported.
  held,            // whole on the target, and hidden
  half_published,  // the target failed during the commit and the undo; recover() ends it
  committed,       // new and synced, though hidden leftovers may await recover()
  rolled_back,
  taken_over,  // its manifest is another process's now, or gone, so this process cannot say what became of it
};

// One thread drives a transaction; statistics() and the workspace are for any thread. The process's umask
// must be 0, since modes are passed to the target as they are meant.
class Transaction : Immovable {
 public:
  // Waits for a commit in progress on the target, or finishes the caller's dead one. On return the manifest
  // is synced. On failure nothing is left behind. It opens all it needs of the target and scratch, so a
  // mount may cover their paths afterwards.
  explicit Transaction(TransactionOptions options);
  // Rolls back a transaction that is still open.
  ~Transaction();

  // Changes at each checkpoint.
  [[nodiscard]] std::string id() const;
  [[nodiscard]] Workspace& workspace();
  [[nodiscard]] Statistics statistics() const;
  [[nodiscard]] Standing standing() const;
  [[nodiscard]] Path kept_in() const;
  // What commit() or hold() is about to throw, once it has begun to save the rest. For any thread.
  [[nodiscard]] std::exception_ptr cause_of_stall() const;
  // What has shipped so far, in no order. It stays available after the commit.
  void visit_outputs(const OutputVisitor& visit) const;

  // Drains, syncs and publishes. Throws Conflict, Cancelled or Error; standing() then says what is kept.
  CommitReport commit(OnConflict on_conflict = OnConflict::fail);
  // Drains and syncs, and leaves the transaction held.
  void hold();
  void rollback();
  // Commits all output so far while writers wait, and goes on as a new transaction. If it throws and
  // standing() is still `open`, nothing was published and the job can go on. `visit` is told of what was.
  CommitReport checkpoint(const OutputVisitor& visit = {});

  // For a target that hangs, from any thread and whatever the driving thread is doing. It stops all calls to
  // the target for good, so the process must exit afterwards. It then saves what has not shipped, if asked
  // to, and standing() says what is left.
  enum class Rest { save, drop };
  void abandon_target(Rest rest);

  // For txn/parts.
  [[nodiscard]] Engine& engine() { return *engine_; }

 private:
  std::unique_ptr<Engine> engine_;
};

}  // namespace canny
