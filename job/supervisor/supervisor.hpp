// Supervises a job that owns its transaction, from the first attempt to the receipt.
#pragma once

#include <stdexcept>

#include "job/policy/plan.hpp"

namespace canny {

// supervise() throws this if the site asked for a transaction that cannot begin. The command has not run, the
// transaction is rolled back, and the followers are released.
class CannotBegin : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Runs the job as a transaction, and returns the exit status. If the job fails and has retries left, it runs
// again in a new transaction. The plan must be complete.
int supervise(JobPlan& plan);

}  // namespace canny
