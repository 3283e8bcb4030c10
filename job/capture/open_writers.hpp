// Helps --checkpoint-on to tell whether a close() has really finished a file. The kernel reports all closes
// in the same way, including the close of a duplicated file descriptor, of a forked child's copy, and of a
// process that was killed in the middle of writing.
#pragma once

#include <sys/types.h>

#include "txn/base/basics.hpp"

namespace canny {

// Returns true if the thread is exiting because of a signal or with a non-zero status. It is safe to call
// while that thread is blocked in close().
bool is_exiting_with_failure(pid_t thread);

// Returns true if another process of this user has the file open for writing. It reads only /proc, and does
// not access the file.
bool has_writer(const Path& file);

}  // namespace canny
