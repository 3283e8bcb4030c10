// The shipper makes the staged output on the target match the change tree. It works in the background while
// the writer goes on.
//
// This class connects the parts that do the work, and starts, drains and stops them:
//   Scheduler      decides when each inode ships.
//   ShipWorkers    runs the steps on the worker pool, through NameOperations and FileTransfer.
//   BackPressure   makes the writer wait when scratch is full, or the backlog is too long.
//   Hedger         starts a second copy of a slow transfer.
//   Repairer       ships again what another program has deleted.
#pragma once

#include <thread>

#include "txn/ship/back_pressure.hpp"
#include "txn/ship/hedger.hpp"
#include "txn/ship/name_operations.hpp"
#include "txn/ship/progress_waiter.hpp"
#include "txn/ship/repairer.hpp"
#include "txn/ship/scheduler.hpp"
#include "txn/ship/workers.hpp"

namespace canny {

class Shipper final : public ChangeListener {
 public:
  // The constructor and the destructor take the tree lock. A resumed transaction needs a journal.
  Shipper(TreeContext& context, Scratch& scratch, ManifestWriter& manifest_writer, ShipperMode mode,
          StagingJournal* journal = nullptr);
  ~Shipper() override;

  void on_changed(Inode& inode) override REQUIRES(tree_mutex);
  BlockRef store(TreeLock& lock, std::string_view& bytes) override REQUIRES(tree_mutex);
  void wait_for_backlog(TreeLock& lock) override REQUIRES(tree_mutex);
  void quiesce(TreeLock& lock) override REQUIRES(tree_mutex);
  uint32_t probe_umask(TreeLock& lock, Inode& directory) override REQUIRES(tree_mutex);

  // On return, every output is staged, and both the output and its directory are synced. The tree must be
  // frozen. It throws Cancelled if the user interrupts, IoError if the target still fails after the retry
  // timeout, and Error if a source file cannot be read.
  void drain(TreeLock& lock) REQUIRES(tree_mutex);
  // Drains, checks that every staged entry is still on the target, and ships again what is not. If some
  // output cannot be shipped again, it throws DataLoss after all other output has shipped.
  void drain_and_verify(TreeLock& lock) REQUIRES(tree_mutex);

  // Waits for the running tasks, and starts no more until resume().
  void pause(TreeLock& lock) REQUIRES(tree_mutex);
  void resume() REQUIRES(tree_mutex);
  // Waits for the running tasks, and never starts another.
  void stop(TreeLock& lock) REQUIRES(tree_mutex);
  // This is like stop(), but it waits only for the given time, since a running task may hang.
  void stop_within(TreeLock& lock, Duration time) REQUIRES(tree_mutex);

  [[nodiscard]] Statistics statistics() const REQUIRES(tree_mutex);

 private:
  void run_timer_thread();
  [[nodiscard]] bool has_come_to_rest() const REQUIRES(tree_mutex) {
    return workers_.has_no_tasks() && !repairer_.is_running();
  }
  void verify(TreeLock& lock, Clock::time_point waiting_since) REQUIRES(tree_mutex);
  void throw_if_output_is_lost() const REQUIRES(tree_mutex);

  TreeContext& context_;
  ManifestWriter& manifest_writer_;
  ShipperState state_;
  ScratchCache cache_;
  Scheduler scheduler_;
  NameOperations name_operations_;
  Hedger hedger_;
  Repairer repairer_;
  ShipWorkers workers_;
  ProgressWaiter waiter_;
  BackPressure back_pressure_;
  bool is_paused_ GUARDED_BY(tree_mutex) = false;
  std::thread timer_thread_;
};

}  // namespace canny
