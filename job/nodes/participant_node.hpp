// Runs on each node that writes to a transaction which another process owns.
#pragma once

#include "job/policy/plan.hpp"

namespace canny {

// Runs as the first task of such a node. It captures the output of the node's tasks, runs its own command,
// and tells the coordinator how the tasks ended. Returns the exit status. The caller sets only the first
// group of the plan's fields.
int run_participant_node(JobPlan& plan);

}  // namespace canny
