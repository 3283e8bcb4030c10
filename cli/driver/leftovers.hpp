#pragma once

#include "cli/records/records.hpp"
#include "txn/api/target_options.hpp"

namespace canny {

// Before a job begins: rolls back its own dead earlier attempts, and tells the caller of their other held and
// dead transactions in the target. Never fails the job.
void review_leftovers(const TargetOptions& target, const JobDescription& job, const Records& records);

}  // namespace canny
