// Asks Slurm's controller about the tasks of a job array. It forgets a task some minutes after its end.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace canny {

// Maps a task's index to Slurm's word for its state, such as "PENDING" or "TIMEOUT".
using ArrayQueue = std::map<uint32_t, std::string>;

// The result is empty if the controller knows no such array of this user's. Throws an Error if it cannot be
// asked.
ArrayQueue fetch_array_queue(const std::string& array);

// Returns true if a job in this state will not run again by itself.
bool is_final_job_state(const std::string& state);

}  // namespace canny
