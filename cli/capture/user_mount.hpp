#pragma once

#include <sys/types.h>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

constexpr const char* no_fuse_hint =
    "`canny run` needs FUSE (the package fuse3, and access to /dev/fuse); without it, write to a local "
    "directory and publish that with `canny cp --move`";

// A FUSE mount made by fusermount3 on a new directory. A process of its own makes the mount and later
// removes it, so that it goes even if canny is killed.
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
  Descriptor leash_;  // the janitor cleans up when this closes
  pid_t janitor_ = 0;
};

}  // namespace canny
