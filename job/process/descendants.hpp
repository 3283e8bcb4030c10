// Finds and signals the descendants of a process. Nothing here allocates memory, so it is safe after fork().
#pragma once

#include <sys/types.h>

#include <span>

namespace canny {

// Lists the children of the process's first thread, which is the thread that adopts orphans. Returns the part
// of `buffer` that was filled. Children that do not fit are left out.
std::span<pid_t> list_children(pid_t parent, std::span<pid_t> buffer) noexcept;

// Sends a signal to all descendants of `root`, except the excluded ones and their descendants, and returns
// how many it signalled. Parents get the signal before their children, so that no shell goes on to its next
// command. A process that is being forked or orphaned at that moment may be missed, so repeat a SIGKILL.
size_t signal_descendants(pid_t root, int number, std::span<const pid_t> excluded = {}) noexcept;

// Kills and reaps the descendants of this process, which must be a subreaper. It gives up after about ten
// seconds on processes that the kernel does not end.
void kill_descendants(std::span<const pid_t> excluded = {}) noexcept;

}  // namespace canny
