// Facts about this process, and its background threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <thread>

namespace canny {

// How many descriptors the transaction manager may share out among its parts.
size_t spare_descriptors();

// Whether this process may use more processors than a busy job and the thread that serves it take.
bool has_spare_processors();

bool is_in_group(uint32_t gid);

// Starts a thread that takes no signals, which thereby all reach the threads that wait for them.
std::thread start_thread(std::function<void()> body);

// Runs the action on a thread that has this umask, although the process's is 0. Only so does an NFS 4.2
// server learn the umask, and decide whether it applies. False if a thread cannot have a umask of its own
// here.
bool run_with_umask(uint32_t umask, const std::function<void()>& action);

// A thread that serves a job's calls sets this, to let another take over while it waits for something slow.
void set_blocking_hook(std::function<void()> hook);
void before_blocking();

}  // namespace canny
