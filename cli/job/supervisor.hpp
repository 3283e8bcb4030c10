#pragma once

#include "cli/job/plan.hpp"

namespace canny {

// Runs the job as a transaction, again if it fails and retries are left, and returns the exit status.
int supervise(JobPlan& plan);

}  // namespace canny
