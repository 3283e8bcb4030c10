// The coordinator's dealings with the other nodes of its job. For a job on one node it does nothing.
//
// An srun of its own is one round, in which this node's tasks use the transaction directly. In a batch script
// each srun calls here before it launches its tasks and after they have ended, and all its nodes are parts.
#pragma once

#include <list>
#include <mutex>
#include <thread>

#include "cli/job/local_socket.hpp"
#include "cli/job/plan.hpp"
#include "cli/nodes/bell.hpp"
#include "cli/nodes/outcome.hpp"
#include "cli/slurm/tasks.hpp"
#include "stagers/view/view.hpp"
#include "txn/multinode/job_step.hpp"

namespace canny {

// For the main thread, but for between_steps(). Each round has a thread of its own.
class OtherNodes : Immovable {
 public:
  // There is no view if the nodes share a stage.
  OtherNodes(const JobPlan& plan, Transaction& transaction, View* view);
  // Has the other nodes end their tasks, and waits for that.
  ~OtherNodes();

  void watch(Waiter& waiter) const;
  // Takes calls from srun, and passes a failure on from this node's tasks to the others or back.
  void step(Job& own_job, OtherTasks& own_tasks);
  [[nodiscard]] bool are_over() const { return running_ == 0; }

  // Runs a checkpoint, or throws a usage Error if other nodes are in the way.
  void between_steps(const std::function<void()>& action);

  // Once they are over.
  [[nodiscard]] Verdict judge(const Evidence& evidence);

 private:
  void spawn(std::function<void()> work);
  void serve(const Connection& srun);
  std::unique_ptr<JobStep> begin(uint32_t parts, std::vector<std::string>* variables);
  bool note_seats(const StepCoordinator& muster);
  void attend(JobStep& round, const Connection* srun);
  // Returns the status that srun should end with, or 0.
  int finish(JobStep& round);
  void note_ruin(const std::exception& error);

  const JobPlan& plan_;
  Transaction& transaction_;
  View* const view_;
  std::optional<Listener> listener_;
  std::list<std::pair<std::thread, std::atomic<bool>>> threads_;  // with whether each has ended
  std::atomic<size_t> running_ = 0;
  Bell bell_;
  Bell round_bell_;                       // for the one round of an srun of its own
  std::atomic<bool> is_awaited_ = false;  // this node's tasks have ended
  std::atomic<bool> must_halt_ = false;

  std::mutex turn_;  // held to begin or finish a round, and for a checkpoint; guards the next two
  PartNumber next_part_ = 1;
  size_t open_rounds_ = 0;

  std::mutex mutex_;  // guards the outcome; taken after turn_
  NodesOutcome outcome_;
};

}  // namespace canny
