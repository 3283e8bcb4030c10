// Mounts the view in a new mount namespace, without the help of a setuid program.
#pragma once

#include <string>

#include "job/capture/capture.hpp"
#include "job/process/local_socket.hpp"

namespace canny {

// Returns true if this process may make a mount namespace and mount in it. Root of a user namespace usually
// may, and root of a Docker container usually may not.
bool has_mount_privilege();

// The mount namespace that has all of a job's mounts. Without the privilege to mount, it belongs to a new
// user namespace, in which only this process's user and group exist, with their present numbers.
class JobNamespace {
 public:
  JobNamespace();
  // Makes the namespace and moves the calling process into it, unless an earlier call has done so. Like
  // Capture::enter(), it is for a forked child.
  [[nodiscard]] ChildError enter() noexcept;
  [[nodiscard]] bool is_privileged() const { return is_privileged_; }

 private:
  bool is_privileged_ = has_mount_privilege();
  std::string uid_map_;
  std::string gid_map_;
  bool is_entered_ = false;
};

// Without the privilege to mount, this class makes a user namespace too. A process of any user can use root's
// mount, but only the job has the mount in its namespace.
class NamespaceMount : Immovable {
 public:
  // Says whether programs may run from the mount.
  enum class Programs { allowed, as_in_covered_directory };

  // Throws if /dev/fuse cannot be opened, or if the user has no id in this user namespace.
  NamespaceMount(Path mount_point, Programs programs);

  // These work like the functions of Capture.
  [[nodiscard]] ChildError enter(JobNamespace& job_namespace) const noexcept;
  [[nodiscard]] Descriptor take_device();
  [[nodiscard]] NamespaceIds ids() const;

 private:
  const Path mount_point_;
  const bool is_privileged_ = has_mount_privilege();
  std::string options_;
  unsigned long flags_ = 0;
  SocketPair device_socket_;
};

}  // namespace canny
