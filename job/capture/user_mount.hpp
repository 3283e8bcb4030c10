// Makes a mount point in scratch, and mounts FUSE there without privileges, through the setuid program
// fusermount3.
#pragma once

#include <sys/types.h>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// Owns a new directory below `parent`, and usually a FUSE mount on it. A separate process, which ps shows as
// "job-janitor", makes both and later removes them. So they are removed even if canny is killed.
class UserMount : Immovable {
 public:
  enum class Kind {
    for_owner,       // Only this user can use the mount.
    for_all_users,   // Any user can use the mount, but it lies in a directory that only this user can enter.
    directory_only,  // The caller mounts on the directory, in another mount namespace.
  };

  // Throws an Error that has only the reason as its message, such as the words of fusermount3.
  UserMount(const Path& parent, Kind kind);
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
