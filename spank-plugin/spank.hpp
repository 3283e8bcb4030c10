// Slurm's header, and the little that all of the plugin's parts share.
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

// Reports a failure to the hook. Call it right after the system call.
inline void require(bool succeeded, const char* action) {
  const int code = errno;
  if (!succeeded) throw std::system_error(code, std::generic_category(), std::string("cannot ") + action);
}

// 64 bits, in decimal.
inline std::string random_token() {
  std::random_device source;
  return std::to_string(std::uniform_int_distribution<uint64_t>()(source));
}

}  // namespace canny::spank
