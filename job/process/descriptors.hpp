// Helpers for the pipes and the standard streams of canny's processes.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"

namespace canny {

struct Pipe {
  Descriptor read_end;
  Descriptor write_end;
};

// Both ends are closed on exec. A read from the pipe never blocks, because every reader also waits for other
// events. A write blocks while the pipe is full.
inline Pipe make_polled_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw IoError(errno, "make", "a pipe");
  ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

// All fields are 0 if the descriptor is closed. This is safe after fork().
inline struct stat status_of(int fd) noexcept {
  struct stat status {};
  ::fstat(fd, &status);
  return status;
}

}  // namespace canny
