// Tells the supervisor of a multi-node batch script when one of the script's steps begins and ends. This code
// runs in srun, as the user. See doc/multinode-protocol.md.
#pragma once

#include "spank-plugin/spank.hpp"

namespace canny::spank {

// Call this just before the tasks are launched. It waits until they can join the transaction, and sets the
// variables that make them join. For a step of any other job, it does nothing.
void begin_script_step(spank_t spank);

// If begin_script_step() fails, srun must not exit, because its step would stay allocated. Instead it sets
// the step variable to this value. The tasks are then launched, see the value, and exit at once.
constexpr const char* refused_step = "refused";

// Waits until the script can see what the step wrote. Returns the status with which srun should exit, or 0 if
// srun should keep its own.
int end_script_step();

}  // namespace canny::spank
