// Defines the messages between srun and the supervisor of a batch script whose transaction spans several
// nodes. They travel over a socket from message_socket.hpp.
#pragma once

#include <cstdint>
#include <string>

namespace canny::protocol {

// srun sends {"begin", NUMBER_OF_NODES} before it launches the tasks. The answer is {"0", NAME, VALUE, ...},
// with the variables that make the tasks join the transaction, or {EXIT_STATUS, ERROR_TEXT}.
constexpr const char* begin_message = "begin";

// srun sends {"end"} after the tasks have ended. The answer is {EXIT_STATUS}.
constexpr const char* end_message = "end";

// Returns the name of the socket on which the supervisor of this user's Slurm job listens.
inline std::string steps_socket(uint64_t user, uint64_t job) {
  return "steps-1/" + std::to_string(user) + "/" + std::to_string(job);
}

}  // namespace canny::protocol
