// Supervises a job that owns its transaction, from the first attempt to the receipt.
#pragma once

#include "job/policy/plan.hpp"

namespace canny {

// Runs the job as a transaction, and returns the exit status. If the job fails and has retries left, it runs
// again in a new transaction. The plan must be complete.
int supervise(JobPlan& plan);

}  // namespace canny
