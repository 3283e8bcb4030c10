// Counts this process's calls to the target, so that a watchdog can tell a target that hangs from one that is
// only slow. Any thread may call these functions.
#pragma once

#include <cstdint>

#include "txn/base/basics.hpp"

namespace canny::activity {

struct CallCounts {
  // This is the number of watched calls that have begun and have not returned.
  uint64_t in_flight = 0;
  // This counter grows whenever a foreground call returns, and with each note_progress().
  uint64_t progress = 0;
};

CallCounts counts();

// Reports progress during long work that makes no watched call, such as saving output to a local disk.
void note_progress();

// Blocks, for ever, each thread that begins a watched call or returns from one.
//
// A process calls this when it has stopped waiting for its target and is about to exit. What the process has
// told the user about the transaction must stay true even if the target begins to answer again.
void stop_all_calls();

// A thread's role says how its calls are counted.
enum class CallRole {
  // Somebody waits for the call, so its return counts as progress.
  foreground,
  // The call is periodic. It counts as in flight, because it can hang, but its return is not progress.
  heartbeat,
  // The call does not go to the target. It is not counted, and stop_all_calls() does not block it.
  local,
};

// Sets the role of the calling thread until the end of the scope. The default role is `foreground`.
class CallRoleScope : Immovable {
 public:
  explicit CallRoleScope(CallRole role);
  ~CallRoleScope();

 private:
  const CallRole previous_role_;
};

// Counts as one call in flight until the end of the scope. The scope should cover one system call, or the few
// system calls that resolve one path.
class WatchedCall : Immovable {
 public:
  WatchedCall();
  ~WatchedCall();
};

}  // namespace canny::activity
