// Chooses the values of --canny-input and --canny-stage-in that the check at submission can judge.
#pragma once

#include "cli/arguments/command.hpp"
#include "job/api/options.hpp"
#include "job/slurm/submit_options.hpp"

namespace canny {

// Returns nothing if the path depends on the job. A prolog may set a variable that is not set here.
std::optional<std::string> expand_if_known(const std::string& pattern, const SubmitOptions& slurm);

// Adds the flags' values to `options`, as the job will expand them. It leaves out those that
// depend on the job, and warns of a missing path that may exist on the job's nodes alone. Call it in the
// job's working directory.
void expand_submitted_inputs(RunOptions& options, const Invocation& invocation, const SubmitOptions& slurm,
                             const std::vector<Path>& targets);

}  // namespace canny
