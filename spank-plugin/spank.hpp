// Slurm's header, and how the plugin's parts report failure to the hook that called them.
#pragma once

#include <cerrno>
#include <cstdint>
#include <string>
#include <system_error>

extern "C" {
#include <slurm/spank.h>
}

namespace canny::spank {

// Call it right after the system call.
inline void require(bool succeeded, const char* action) {
  const int code = errno;
  if (!succeeded) throw std::system_error(code, std::generic_category(), std::string("cannot ") + action);
}

}  // namespace canny::spank
