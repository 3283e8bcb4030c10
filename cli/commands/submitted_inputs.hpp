// Chooses the values of --canny-input and --canny-stage-in that the check at submission can judge.
#pragma once

#include "cli/arguments/command.hpp"
#include "job/api/options.hpp"
#include "job/slurm/submit_options.hpp"

namespace canny {

// Adds the flags' values to `options`, as the job will expand them. It leaves out those that
// depend on the job, and warns of a missing path that may exist on the job's nodes alone. Call it in the
// job's working directory.
void expand_submitted_inputs(RunOptions& options, const Invocation& invocation, const SubmitOptions& slurm,
                             const Path& target);

}  // namespace canny
