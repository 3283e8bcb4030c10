// Walks the process tree. Nothing here allocates, so a forked child may call it.
#pragma once

#include <sys/types.h>

#include <span>

namespace canny {

// The children of a process's first thread, which is the one that adopts orphans. Returns those that fit.
std::span<pid_t> list_children(pid_t parent, std::span<pid_t> room) noexcept;

// Signals parents before their children, so that no shell goes on to its next command. Returns how many
// there were. It may miss some that are being born or orphaned, so SIGKILL needs repeating.
size_t signal_descendants(pid_t root, int number, std::span<const pid_t> spared = {}) noexcept;

// Kills and reaps this subreaper's descendants. It gives up on any that the kernel will not end in seconds.
void destroy_descendants(std::span<const pid_t> spared = {}) noexcept;

}  // namespace canny
