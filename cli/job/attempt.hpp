#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "cli/driver/driver.hpp"
#include "cli/job/job.hpp"
#include "cli/job/plan.hpp"
#include "cli/job/verdict.hpp"
#include "cli/nodes/other_nodes.hpp"
#include "cli/slurm/tasks.hpp"
#include "cli/slurm/watch.hpp"
#include "stagers/view/view.hpp"

namespace canny {

// One run of the command in a view of an open transaction. Once it is destroyed nothing writes to the
// transaction any more, and no process or mount is left.
//
// This process serves the view, so none of its threads may use it: one that is killed while it waits for its
// own process would wait for ever.
class Attempt : Immovable {
 public:
  // Mounts and serves the view.
  Attempt(const JobPlan& plan, Driver& driver, const Signals& signals);

  // Returns when all the job's processes have ended and all that they wrote is in the transaction.
  Verdict run(OtherTasks& others, SlurmWatch& slurm);

 private:
  ViewEvents view_events();
  void supervise(OtherTasks& others, SlurmWatch& slurm);
  void checkpoint();
  void checkpoint_for(const std::string& path, pid_t closer);
  // Any thread may call. It makes run() end the job and throw.
  void raise_alarm(const std::string& reason);
  void throw_if_alarmed();

  const JobPlan& plan_;
  Driver& driver_;

  std::atomic<bool> command_runs_ = true;
  std::mutex mutex_;
  std::optional<std::string> alarm_;  // guarded by mutex_
  SocketPair alarm_bell_;

  // The view goes first, which frees any process that is waiting for it, so that it can be killed.
  std::unique_ptr<Capture> capture_;
  Job job_;
  std::unique_ptr<View> view_;  // none if the job writes to a stage
  OtherNodes nodes_;
};

}  // namespace canny
