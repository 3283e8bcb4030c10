// Runs as the user, in srun. In a batch script whose transaction spans nodes, it tells the script's
// supervisor when a step begins and ends. See doc/nodes.md.
#pragma once

#include "spank-plugin/spank.hpp"

namespace canny::spank {

// Just before the tasks are launched: waits until they can join, and sets the variables that make them. For
// a step of any other job it does nothing.
void begin_script_step(spank_t spank);

// An srun that exited at that point would leave its step allocated. So the tasks are launched, and exit at
// once because their step variable has this value.
constexpr const char* refused_step = "refused";

// Waits until the script can see what the step wrote. Returns the status for srun to exit with, or 0.
int end_script_step();

}  // namespace canny::spank
