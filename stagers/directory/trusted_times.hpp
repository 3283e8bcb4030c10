// Decides whether every later change of an entry will move its change time. Only then may a survey skip an
// entry whose attributes are as before.
#pragma once

#include "txn/base/attributes.hpp"
#include "txn/storage/handle.hpp"

namespace canny::directory {

// Returns the clock from which file systems take their times. It moves only once in each tick.
Timestamp file_system_clock();

// Returns true if a change at the time `now`, or later, cannot get the change time `changed`.
bool is_before_tick(Timestamp changed, Timestamp now);

// Returns when no later change can get the change time `changed`, which is that of a recent change. It waits
// for a few seconds at most, since the file system may have another clock.
void wait_for_next_tick(Timestamp changed);

// Returns true if this file system is known to move a file's times at the first store to a new mapping. tmpfs
// does not: a page that was read can then be written without a fault.
bool notes_mapped_writes(int fd);

// Returns true if no process has the file open for writing, or has it mapped so that it could write. The
// calling thread must block all signals.
bool has_no_writer(const File& file);

}  // namespace canny::directory
