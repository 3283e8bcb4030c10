#pragma once

#include <unistd.h>

#include <initializer_list>
#include <string_view>
#include <utility>

namespace canny {

// Owns a file descriptor whose close cannot lose data: a pipe, a socket, a directory, a file being read.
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

// Safe after fork(). Standard descriptors that are not kept then lead to /dev/null.
void close_all_but(std::initializer_list<int> kept) noexcept;

// False, with errno set, if not all could be written.
[[nodiscard]] bool write_all(int fd, std::string_view bytes);

}  // namespace canny
