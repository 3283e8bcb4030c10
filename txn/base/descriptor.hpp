// An owner for a file descriptor, and helpers for descriptors that do not lead to the target. Files on the
// target use txn/storage/handle.hpp instead.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "txn/base/system_calls.hpp"

namespace canny {

// Owns a file descriptor, and ignores any error from closing it. So use this class only where a failed close
// cannot lose data, such as for a pipe, a socket, a directory or a file that is being read.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    reset(other.release());
    return *this;
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1) {
    if (fd_ >= 0) ::close(fd_);
    fd_ = fd;
  }

 private:
  int fd_ = -1;
};

// Closes the descriptors from `first` to `last`, including both. It is safe to call this function after
// fork(). It is inline because the Slurm plugin links none of canny's libraries.
inline void close_between(int first, int last) noexcept {
  if (first > last || ::syscall(SYS_close_range, first, last, 0) == 0) return;
  last = std::min(last, ::getdtablesize() - 1);
  for (int fd = first; fd <= last; ++fd) ::close(fd);
}

// Closes all file descriptors except those in `kept`. Standard input, output and error are redirected to
// /dev/null instead of being closed, unless they are in `kept`. It is safe to call this function after
// fork().
void close_all_but(std::initializer_list<int> kept) noexcept;

// Opens a directory for reading by its absolute path, and fails with ENOTDIR or ELOOP at any symlink on the
// way. After a failure the result is empty, and errno is set.
Descriptor open_without_symlinks(std::string_view path);

// Writes all of the bytes. Returns false, with errno set, if that fails.
[[nodiscard]] bool write_all(int fd, std::string_view bytes);

}  // namespace canny
