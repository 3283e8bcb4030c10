// Includes Slurm's SPANK header, and defines the few functions that all files of the plugin share.
#pragma once

#include <cerrno>
#include <cstdint>
#include <random>
#include <stdexcept>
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

inline void check_spank(spank_err_t result) {
  if (result != ESPANK_SUCCESS)
    throw std::runtime_error(std::string("Slurm refused: ") + spank_strerror(result));
}

// The user controls these variables, so do not trust them.
inline char** task_environment(spank_t spank) {
  char** environment = nullptr;
  check_spank(spank_get_item(spank, S_JOB_ENV, &environment));
  return environment;
}

// Returns 64 random bits as a decimal number.
inline std::string random_token() {
  std::random_device source;
  return std::to_string(std::uniform_int_distribution<uint64_t>()(source));
}

}  // namespace canny::spank
