#include "job/nodes/mpi_guard.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include "job/process/subprocess.hpp"

namespace canny {
namespace {

bool is_pmi_rank() { return environment_value("PMI_FD") && environment_number("PMI_SIZE") > 1; }

// Open MPI's launcher may itself run in a step that has several tasks.
bool is_pmix_rank() {
  const char* size =
      environment_value("OMPI_COMM_WORLD_SIZE") ? "OMPI_COMM_WORLD_SIZE" : "SLURM_STEP_NUM_TASKS";
  return environment_value("PMIX_RANK") && environment_number(size) > 1;
}

bool is_linked_with_mpi(const std::string& program) {
  const ProgramResult libraries = run_program({"sh", "-c", R"sh(ldd "$(command -v "$0")")sh", program});
  return libraries.output.find("\tlibmpi") != std::string::npos;
}

Error mpi_rank_error() {
  return {ErrorKind::usage, "each rank of this MPI program would be a transaction of its own",
          "use `srun --canny-txn=DIR PROGRAM`, or on one node `canny run -t DIR -- mpiexec PROGRAM`"};
}

}  // namespace

void refuse_linked_mpi_rank(const JobPlan& plan) {
  if (!plan.task && is_pmix_rank() && is_linked_with_mpi(plan.options.command.front()))
    throw mpi_rank_error();
}

MpiGuard::MpiGuard(const JobPlan& plan) {
  if (plan.task || !is_pmi_rank()) return;
  pmi_.emplace();
  ::fcntl(pmi_->theirs.get(), F_SETFD, 0);
}

EnvironmentMap MpiGuard::job_variables() const {
  if (!pmi_) return {};
  return {{"PMI_FD", std::to_string(pmi_->theirs.get())}};
}

void MpiGuard::add_to(PollSet& poll_set) const { poll_set.add(pmi_ ? pmi_->ours.get() : -1); }

void MpiGuard::throw_if_initialised() const {
  char byte = 0;
  if (pmi_ && ::recv(pmi_->ours.get(), &byte, 1, MSG_DONTWAIT) > 0) throw mpi_rank_error();
}

}  // namespace canny
