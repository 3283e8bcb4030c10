// Reads small local files whole, mainly those in /proc. A process can end at any time, so a failed read is
// normal here and does not throw.
#pragma once

#include <sys/types.h>

#include <string>

namespace canny {

// Reads up to the end of the file or the first error.
std::string read_all(int fd);

// Returns an empty string if the file cannot be read.
std::string read_whole_file(const std::string& path);

// Returns one field of /proc/PID/status, such as "PPid". Returns an empty string if the process is gone.
std::string proc_status_field(pid_t pid, const std::string& key);

// Returns true if a signal mask of that file, such as "SigIgn", contains the signal.
bool has_signal_in_mask(pid_t pid, const std::string& mask, int number);

}  // namespace canny
