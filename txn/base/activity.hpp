// Counts this process's calls to storage, so that a watchdog can tell a target that hangs from one that is
// slow. Any thread may call.
#pragma once

#include <cstdint>

#include "txn/base/basics.hpp"

namespace canny::activity {

struct Counts {
  uint64_t in_flight = 0;
  uint64_t progress = 0;  // grows whenever a call that somebody waits for returns
};

Counts counts();
// For long work that makes no watched call, such as saving output to a local disk.
void note_progress();

// From now on no thread begins a watched call or returns from one. This is for a process that has given up on
// its target and is about to exit: what it has told the user must stay true even if the target comes back.
void stop_all_calls();

enum class Role {
  foreground,
  heartbeat,  // it can hang, but it recurs, so its return is no progress
  local,      // it does not go to the target, and is not watched
};

// Sets the role of this thread's calls while it lives.
class RoleScope : Immovable {
 public:
  explicit RoleScope(Role role);
  ~RoleScope();

 private:
  const Role before_;
};

// Lives for as long as one system call takes, or the few that look up one path.
class WatchedCall : Immovable {
 public:
  WatchedCall();
  ~WatchedCall();
};

}  // namespace canny::activity
