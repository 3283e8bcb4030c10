// Tells the close that finishes a file from the others. The kernel reports every close alike: that of a
// duplicate, that of a forked child's copy, and that of a process which was killed in mid-write.
#pragma once

#include <sys/types.h>

#include "txn/base/basics.hpp"

namespace canny {

// Whether the thread is on its way out, by a signal or with a non-zero status. It may be waiting in a close.
bool is_failing(pid_t thread);

// Whether another process of this user has the file open for writing. It does not touch the file.
bool has_writer(const Path& file);

}  // namespace canny
