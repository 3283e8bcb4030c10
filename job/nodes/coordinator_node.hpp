// Runs on the node that owns the transaction, and manages the other nodes of the job. For a job on one node
// it does nothing. There are two cases:
//
// - A standalone srun is a single job step. The tasks on this node write to the transaction directly, and
//   each other node is a step participant.
// - In a batch script, each srun contacts this class before it launches its tasks and after they have ended.
//   All nodes of such a step are step participants, including this node.
#pragma once

#include <list>
#include <thread>

#include "job/launch/job_process.hpp"
#include "job/nodes/outcome.hpp"
#include "job/policy/plan.hpp"
#include "job/policy/result.hpp"
#include "job/process/local_socket.hpp"
#include "job/process/poll_set.hpp"
#include "job/process/wakeup_fd.hpp"
#include "job/slurm/follower_tasks.hpp"
#include "stagers/view/view.hpp"
#include "txn/base/mutex.hpp"
#include "txn/multinode/job_step.hpp"

namespace canny {

// Only the main thread may use this class, except that any thread may call between_steps(). Each job step is
// monitored by its own thread.
class CoordinatorNode : Immovable {
 public:
  // The nodes meet in the first target, to which `transaction` and `view` belong. `view` is null if the nodes
  // write to the shared directory.
  CoordinatorNode(const JobPlan& plan, Transaction& transaction, View* view);
  // Tells the other nodes to stop their tasks, and waits until they have.
  ~CoordinatorNode();

  void add_to(PollSet& poll_set) const;
  // Accepts connections from srun. It also passes a failure of this node's tasks on to the other nodes, and
  // the reverse.
  void handle_events(JobProcess& own_job, FollowerTasks& own_tasks);
  [[nodiscard]] bool have_ended() const { return running_ == 0; }

  // Runs `action`, which makes a checkpoint, while no step can begin. Throws a usage Error if a step is
  // running or has failed.
  void between_steps(const std::function<void()>& action);

  // Returns the result of the whole job. Call it after have_ended() has become true.
  [[nodiscard]] JobResult classify_exit(const JobExitInfo& exit_info);

 private:
  struct StepThread {
    std::thread thread;
    std::atomic<bool> has_ended = false;
  };

  void spawn(std::function<void()> work);
  void serve_srun(const LocalConnection& srun);
  std::unique_ptr<JobStep> begin_step(uint32_t parts, std::vector<std::string>* variables);
  bool note_participants(const StepCoordinator& coordinator);
  // Returns when all nodes of the step have ended or are lost. `srun` is null for a standalone srun.
  void monitor_step(JobStep& job_step, const LocalConnection* srun);
  // Merges the step's output. Returns the exit status for srun, or 0 if srun should keep its own.
  int finish_step(JobStep& job_step);
  void note_fatal_error(const std::exception& error);

  const JobPlan& plan_;
  Transaction& transaction_;
  View* const view_;
  std::optional<LocalListener> listener_;
  std::list<StepThread> threads_;
  std::atomic<size_t> running_ = 0;
  WakeupFd main_wakeup_;
  WakeupFd step_wakeup_;  // This wakes the thread of a standalone srun's only step.
  std::atomic<bool> local_tasks_ended_ = false;
  std::atomic<bool> must_stop_ = false;

  Mutex step_mutex_;  // A thread holds this to begin or finish a step, and during a checkpoint.
  PartNumber next_part_ GUARDED_BY(step_mutex_) = 1;
  size_t open_steps_ GUARDED_BY(step_mutex_) = 0;
  // Until then, another node's client may still show a file as it was before the last checkpoint.
  Clock::time_point caches_expire_at_ GUARDED_BY(step_mutex_);

  Mutex outcome_mutex_;  // Take this after step_mutex_ if both are needed.
  MultiNodeOutcome outcome_ GUARDED_BY(outcome_mutex_);
};

}  // namespace canny
