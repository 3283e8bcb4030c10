// Refuses a `canny run` that is one rank of an MPI program, as in `srun -n2 canny run`. Each rank would have
// a transaction of its own: it would not see the files of the others, and could commit while they fail.
//
// Many sites give every step the variables of MPI, so these alone prove nothing. Tasks that never initialise
// MPI are independent jobs, and may run.
#pragma once

#include <optional>

#include "job/policy/plan.hpp"
#include "job/process/local_socket.hpp"
#include "job/process/poll_set.hpp"

namespace canny {

// Throws a usage Error if this process is one of several ranks under PMIx, and the command is linked with
// MPI.
void refuse_linked_mpi_rank(const JobPlan& plan);

// Under PMI-1 and PMI-2, this finds any program that uses MPI, also one that a script starts. The job gets a
// socket of this class in place of its PMI socket, and MPI_Init writes there first. PMIx has no such socket.
class MpiGuard : Immovable {
 public:
  explicit MpiGuard(const JobPlan& plan);

  // Returns the variables that the job must get.
  [[nodiscard]] EnvironmentMap job_variables() const;

  void add_to(PollSet& poll_set) const;
  // Throws a usage Error once the job has called MPI_Init, which meanwhile waits for an answer.
  void throw_if_initialised() const;

 private:
  std::optional<SocketPair> pmi_;
};

}  // namespace canny
