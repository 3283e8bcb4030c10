// Includes Slurm's SPANK header, and defines the few functions that all files of the plugin share.
#pragma once

#include <cerrno>
#include <cstdint>
#include <random>
#include <string>
#include <system_error>

extern "C" {
#include <slurm/spank.h>
}

namespace canny::spank {

// Throws an error with the current errno if `succeeded` is false. Call it directly after the system call.
inline void require(bool succeeded, const char* action) {
  const int code = errno;
  if (!succeeded) throw std::system_error(code, std::generic_category(), std::string("cannot ") + action);
}

// Returns 64 random bits as a decimal number.
inline std::string random_token() {
  std::random_device source;
  return std::to_string(std::uniform_int_distribution<uint64_t>()(source));
}

}  // namespace canny::spank
