// Whether a job's transaction spans nodes, how, and what that rules out. See doc/nodes.md.
#pragma once

#include "cli/job/plan.hpp"
#include "txn/multinode/heartbeat.hpp"

namespace canny {

// From the settings and the number of nodes. Throws a usage Error if they do not fit together.
CaptureMode choose_capture(const JobPlan& plan);

// Throws a usage Error for what the mode cannot do. In an srun of its own every node comes to the same
// answer, so none waits for a first node that has refused.
void check_spread(const JobPlan& plan, CaptureMode mode, const Path& target);

// The roll that this task's step uses. For an srun of its own, the first node is no part.
StepParameters terms_of(const JobPlan& plan);

// If this is the first node of an srun, and has failed before the others could join, tells them to give up.
void dismiss_other_nodes(const JobPlan& plan) noexcept;

}  // namespace canny
