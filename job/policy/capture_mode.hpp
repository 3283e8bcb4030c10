// Chooses a job's capture mode, and checks the restrictions of each. See doc/nodes.md and doc/local.md.
#pragma once

#include "job/api/options.hpp"
#include "job/policy/plan.hpp"

namespace canny {

// Chooses the mode from the policy and the number of nodes. Throws a usage Error if the two do not fit
// together.
CaptureMode choose_capture(const JobPlan& plan);

// Throws a usage Error if the job asks for something that the mode cannot do. In a standalone srun, every
// node runs this check and gets the same answer. So no node waits for a first node that has refused the job.
void check_multi_node_options(const JobPlan& plan, CaptureMode mode);

// Throws a usage Error if the mode is `local`, and the job asks for something that this mode cannot do.
void check_local_options(const JobPlan& plan, CaptureMode mode);

}  // namespace canny
