// Runs a job's command once, with its writes captured in an open transaction.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "job/api/front_end.hpp"
#include "job/launch/job_process.hpp"
#include "job/nodes/coordinator_node.hpp"
#include "job/nodes/mpi_guard.hpp"
#include "job/nodes/step_guard.hpp"
#include "job/policy/plan.hpp"
#include "job/policy/result.hpp"
#include "job/process/local_socket.hpp"
#include "job/process/signals.hpp"
#include "job/process/wakeup_fd.hpp"
#include "job/slurm/follower_tasks.hpp"
#include "job/slurm/time_limit_guard.hpp"
#include "job/supervisor/captured_targets.hpp"
#include "job/supervisor/save_timer.hpp"
#include "stagers/view/view.hpp"
#include "txn/base/mutex.hpp"

namespace canny {

// Call this when the job has ended. From then on, a user's signal sets SignalCatcher::cancel_flag().
void let_signals_cancel_wait(const JobPlan& plan);

// After this object is destroyed, nothing writes to the transaction any more, and none of the job's processes
// or mounts is left.
//
// This process serves the view, so none of its own threads may access the view. If the process were killed
// while one thread waits for another to answer, the waiting thread would hang for ever.
class JobAttempt : Immovable {
 public:
  // Mounts the views and starts to serve them, or binds directories, and binds the inputs. The command does
  // not start yet.
  JobAttempt(const JobPlan& plan, TransactionDriver& driver, const InputSources& sources,
             const SignalCatcher& signals);
  ~JobAttempt();

  // Runs the command. Returns when all of the job's processes have ended and all that they wrote is in the
  // transaction. Under Slurm, it starts the timer when the job has ended.
  JobResult run(FollowerTasks& followers, TimeLimitGuard& time_limit_guard, SaveTimer& save_timer);

 private:
  std::vector<std::unique_ptr<View>> serve_views();
  void flush_views();
  void seek_to_end_of_logs() const;
  void take_in_directory(JobResult& result);
  void supervise(FollowerTasks& followers, TimeLimitGuard& time_limit_guard);
  void await_hang_up_signal() const;
  [[nodiscard]] bool was_ended_by_hang_up() const;
  void checkpoint(const std::string& file);
  void checkpoint_for(size_t target, const std::string& path, pid_t closer);
  // Makes run() end the job and throw an error with this reason. Any thread may call it.
  void abort_attempt(const std::string& reason);
  void throw_if_aborted();

  const JobPlan& plan_;
  TransactionDriver& driver_;
  const SignalCatcher& signals_;
  Clock::time_point command_ended_at_;
  std::optional<bool> ignores_hang_up_;  // This is set at the first SIGHUP.
  bool was_stopped_at_limit_ = false;

  // This stays true for as long as any process uses the grace period after SIGTERM.
  std::atomic<bool> is_command_running_ = true;
  std::shared_mutex checkpoint_mutex_;  // Each checkpoint shares this while it uses the views.
  Mutex mutex_;
  std::optional<std::string> abort_reason_ GUARDED_BY(mutex_);
  SocketPair abort_socket_;
  std::atomic<bool> is_over_scratch_limit_ = false;
  WakeupFd wakeup_;
  StepGuard step_guard_;
  MpiGuard mpi_guard_;

  // The order of these members matters. The views are destroyed before the job. That releases any process
  // that is blocked on one, so that it can be killed.
  CapturedTargets targets_;
  JobProcess job_;
  // There is one view for each target, or none if the job writes to the shared or the local directory.
  std::vector<std::unique_ptr<View>> views_;
  CoordinatorNode nodes_;
};

}  // namespace canny
