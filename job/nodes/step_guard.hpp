// Keeps a job under `canny run` from starting Slurm tasks. Slurm's daemon starts those outside the job's
// namespace, so their writes would bypass the transaction. Under the plugin, steps join the transaction
// instead, and this class does nothing.
#pragma once

#include <list>
#include <optional>

#include "job/api/front_end.hpp"
#include "job/launch/job_process.hpp"
#include "job/policy/plan.hpp"
#include "job/process/local_socket.hpp"
#include "job/process/poll_set.hpp"

namespace canny {

// Only the main thread may use this class.
class StepGuard : Immovable {
 public:
  StepGuard(const JobPlan& plan, TransactionDriver& driver);

  // Returns the variables that the job must get.
  [[nodiscard]] EnvironmentMap job_variables() const;

  void add_to(PollSet& poll_set) const;
  // Answers the prologs of srun. After a refusal it ends the job, unless that is an interactive shell.
  void handle_events(JobProcess& job);
  // Call this when the job has ended. Throws a usage Error if a refusal has failed the job.
  void throw_if_refused() const;

 private:
  void answer(const LocalConnection& prolog);

  const JobPlan& plan_;
  TransactionDriver& driver_;
  std::optional<LocalListener> listener_;
  std::list<LocalConnection> prologs_;  // These have not yet sent their question.
  bool has_refused_ = false;
  Deadline stop_at_;
};

}  // namespace canny
