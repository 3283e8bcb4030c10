// Handles a target that does not exist yet. The start of a transaction creates it, and a rollback removes it
// again.
#pragma once

#include <cstdint>

#include "txn/exec/open_target.hpp"

namespace canny {

// Creates the missing directories of the target's path, syncs them, and returns how many it created.
uint32_t make_target(const TargetOptions& target, uint32_t umask);

// Removes the last `levels` directories of the target's path. It stops at the first one that is not empty.
void remove_created_directories(const OpenTarget& target, uint32_t levels);

}  // namespace canny
