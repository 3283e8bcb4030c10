// Mounts FUSE without privileges, through the setuid program fusermount3.
#pragma once

#include <sys/types.h>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

constexpr const char* no_fuse_hint =
    "`canny run` needs FUSE (the package fuse3, and access to /dev/fuse); without it, write to a local "
    "directory and publish that with `canny cp --move`";

// Owns a FUSE mount on a new directory below `parent`. A separate process, which ps shows as "job-janitor",
// makes the mount and later removes it. So the mount is removed even if canny is killed.
class UserMount : Immovable {
 public:
  explicit UserMount(const Path& parent);
  ~UserMount();

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] Descriptor take_device() { return std::move(device_); }

 private:
  void release() noexcept;

  Path path_;
  Descriptor device_;
  Descriptor lifetime_socket_;  // The unmounter cleans up when this socket closes.
  pid_t unmounter_ = 0;
};

}  // namespace canny
