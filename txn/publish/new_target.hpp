// A target that is missing: the start makes it, and a rollback removes it again.
#pragma once

#include "txn/exec/open_target.hpp"

namespace canny {

// Makes the directories that are missing, durably, and returns how many there were.
uint32_t make_target(const TargetOptions& target, uint32_t umask);

// Removes that many, as far as they are empty.
void remove_made_directories(const OpenTarget& target, uint32_t levels);

}  // namespace canny
