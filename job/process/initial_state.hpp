// Sets up canny's own process, and remembers the state in which it started, so that a job can inherit that
// state.
#pragma once

#include <cstdint>

namespace canny {

// Sets the umask to 0, raises the limit on open files, ignores SIGPIPE and SIGXFSZ, and opens /dev/null on
// any standard file descriptor that is closed. main() calls this before any thread starts.
void prepare_process();

// Undoes prepare_process() in a process that is about to exec. It is safe after fork().
void restore_process() noexcept;

// Returns the umask that canny started with. It applies to the files that canny creates for the user.
uint32_t original_umask();

}  // namespace canny
