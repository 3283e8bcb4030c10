#include "txn/base/activity.hpp"

#include <unistd.h>

#include <atomic>
#include <utility>

namespace canny::activity {
namespace {

struct Counters {
  std::atomic<uint64_t> in_flight{0};
  std::atomic<uint64_t> progress{0};
  std::atomic<bool> is_stopped{false};
};

Counters& counters() {
  static constinit Counters instance;
  return instance;
}

CallRole& role_of_this_thread() {
  thread_local CallRole role = CallRole::foreground;
  return role;
}

void wait_for_exit_if_stopped() {
  while (counters().is_stopped) ::pause();
}

}  // namespace

CallCounts counts() { return {counters().in_flight, counters().progress}; }

void note_progress() { ++counters().progress; }

void stop_all_calls() { counters().is_stopped = true; }

CallRoleScope::CallRoleScope(CallRole role) : previous_role_(std::exchange(role_of_this_thread(), role)) {}

CallRoleScope::~CallRoleScope() { role_of_this_thread() = previous_role_; }

WatchedCall::WatchedCall() {
  if (role_of_this_thread() == CallRole::local) return;
  wait_for_exit_if_stopped();
  ++counters().in_flight;
}

WatchedCall::~WatchedCall() {
  if (role_of_this_thread() == CallRole::local) return;
  wait_for_exit_if_stopped();
  --counters().in_flight;
  if (role_of_this_thread() == CallRole::foreground) note_progress();
}

}  // namespace canny::activity
