// Makes each srun in a job ask the job's supervisor before it launches tasks. See step_guard.hpp for why.
//
// srun runs the program in $SLURM_PROLOG just before a launch, so canny names itself there. That needs no
// plugin, and also covers an srun that an MPI launcher or a script calls by its absolute path.
#pragma once

#include <string>
#include <vector>

#include "job/process/environment.hpp"

namespace canny {

// The prolog sends one of these two words to the supervisor. The answer has only one word too.
namespace prolog_messages {
constexpr const char* plain_step = "plain";
constexpr const char* separate_step = "separate";  // The step is a transaction of its own.
constexpr const char* allowed = "allowed";
constexpr const char* refused = "refused";
}  // namespace prolog_messages

// Returns the variables that make a job's srun ask on this socket.
EnvironmentMap srun_prolog_variables(const std::string& socket_name);

// Returns true if srun has started this process as that prolog. `program` is argv[0].
bool is_srun_prolog(const char* program);

// Kills srun if the supervisor refuses the step. Otherwise it becomes the prolog that srun would have run
// without canny, if there is one. `command` is the step's. Returns the exit status.
int run_srun_prolog(const std::vector<std::string>& command);

}  // namespace canny
