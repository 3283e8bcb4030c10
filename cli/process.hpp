// The state of canny's own process, and what it was before canny changed it.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

namespace canny {

// Sets the umask to 0, raises the descriptor limit, ignores SIGPIPE and SIGXFSZ, and fills closed standard
// descriptors. main() calls it before any thread starts.
void prepare_process();

// Undoes all that, for a child about to exec. Safe after fork().
void restore_process() noexcept;

// The caller's umask, for the modes of what canny makes on the caller's behalf.
uint32_t original_umask();

// Its columns, or nothing if the descriptor is no terminal.
std::optional<size_t> terminal_width(int fd);

// From now on SIGINT, SIGTERM and SIGHUP set the returned flag, and interrupt a blocked read. A second
// SIGINT ends the process at once, which leaves work for `canny recover`.
const std::atomic<bool>& cancel_on_signals();

// The signal that set that flag, or 0.
int cancelling_signal();

}  // namespace canny
