// Defines how the tasks of one srun on one node share a transaction. The first task is the leader, and serves
// the view. Each other task is a follower. A follower runs its own command when the leader says that the view
// is mounted, and then tells the leader how the command ended.
#pragma once

#include <chrono>
#include <string>

#include "txn/base/basics.hpp"

namespace canny::task_messages {

// The leader sends these messages.
constexpr const char* start = "start";  // The id follows, and then the four lists of a JobPaths.
constexpr const char* release = "release";
constexpr const char* stop = "stop";
constexpr const char* kill = "kill";  // The grace period follows, in microseconds.

// A follower sends this message.
constexpr const char* ended = "ended";  // The rank and the wait status follow.

// A task that is told to stop gets this long between SIGTERM and SIGKILL.
constexpr Duration stop_grace = std::chrono::seconds(5);

// Returns the name of the socket on which the leader listens.
inline std::string socket_name(const std::string& control_name) { return control_name + "/tasks"; }

}  // namespace canny::task_messages
