#pragma once

#include "cli/job/plan.hpp"

namespace canny {

// As the first task of a node that is not the coordinator: captures the node's tasks, runs its own, and tells
// the coordinator how they ended. Returns the exit status. The plan has only its first group of fields.
int take_part(JobPlan& plan);

}  // namespace canny
