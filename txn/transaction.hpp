// A transaction, as seen by the process that writes it. See doc/architecture.md.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/api/transaction_options.hpp"
#include "txn/api/transaction_status.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

class Engine;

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
  [[nodiscard]] TransactionStatus status() const;
  [[nodiscard]] Path saved_in() const;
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
