#include "txn/base/process.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <utility>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {
namespace {

std::function<void()>& blocking_hook() {
  thread_local std::function<void()> hook;
  return hook;
}

// Blocks all signals in the calling thread until the end of the scope.
class SignalsBlocked : Immovable {
 public:
  SignalsBlocked() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, &previous_mask_);
  }
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr); }

 private:
  sigset_t previous_mask_{};
};

}  // namespace

size_t spare_descriptors() {
  // The reserve is for the descriptors that no cache or worker counts, such as the standard streams.
  constexpr rlim_t reserved = 20;
  constexpr rlim_t max_limit = 1 << 20;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur, reserved, max_limit) - reserved;
}

bool has_spare_processors() {
  cpu_set_t allowed;
  return ::sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) > 2;
}

bool is_in_group(uint32_t gid) {
  if (gid == ::getegid()) return true;
  std::vector<gid_t> groups(static_cast<size_t>(std::max(::getgroups(0, nullptr), 0)));
  const int count = ::getgroups(static_cast<int>(groups.size()), groups.data());
  groups.resize(static_cast<size_t>(std::max(count, 0)));
  return std::find(groups.begin(), groups.end(), gid) != groups.end();
}

std::thread start_thread(std::function<void()> body) {
  // The new thread inherits the signal mask of this thread.
  const SignalsBlocked blocked;
  return std::thread(std::move(body));
}

bool run_with_umask(uint32_t umask, const std::function<void()>& action) {
  std::packaged_task<bool()> task([&] {
    if (::unshare(CLONE_FS) != 0) return false;
    ::umask(umask);
    action();
    return true;
  });
  start_thread([&] { task(); }).join();
  return task.get_future().get();
}

void set_blocking_hook(std::function<void()> hook) { blocking_hook() = std::move(hook); }

void before_blocking() {
  if (blocking_hook()) blocking_hook()();
}

}  // namespace canny
