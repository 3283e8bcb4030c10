// Queries the limits and the groups of this process, and starts its background threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <thread>

namespace canny {

// Returns the number of file descriptors that canny may divide among its caches and workers. This is the
// process's limit, minus a small reserve.
size_t spare_descriptors();

// Returns true if this process may run on more than two processors. A busy job uses one processor, and the
// thread that serves the job's calls uses another.
bool has_spare_processors();

// Returns true if `gid` is the effective group of this process, or one of its supplementary groups.
bool is_in_group(uint32_t gid);

// Starts a thread in which all signals are blocked, so that each signal reaches a thread that waits for it.
std::thread start_thread(std::function<void()> body);

// Runs the action on a new thread that has its own umask, waits for it, and rethrows its exception if it
// throws. Returns false, and does not run the action, if this system does not let a thread have its own
// umask.
//
// The umask of canny's process is 0. But an NFS 4.2 server decides by itself whether a umask applies, and it
// learns the umask only if the calling thread really has it.
bool run_with_umask(uint32_t umask, const std::function<void()>& action);

// Sets the function that before_blocking() runs on the calling thread. A thread that serves a job's calls
// uses the hook to let another thread serve the next calls while this one waits.
void set_blocking_hook(std::function<void()> hook);

// Runs the calling thread's hook, if it has one. Call this before anything that may wait for a long time.
void before_blocking();

}  // namespace canny
