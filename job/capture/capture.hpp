// Captures a job's writes by mounting something where the job will write. Usually that is the view, canny's
// FUSE file system. doc/run.md describes the capture modes.
#pragma once

#include <memory>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"
#include "txn/base/id_map.hpp"

namespace canny {

// Describes a system call that failed in a forked child. `action` points to a string literal, so the pointer
// is valid in the parent too.
struct ChildError {
  int code = 0;
  const char* action = nullptr;
};

class JobNamespace;

// Owns the mount. The mount disappears when this object and the process that entered it are both gone, even
// if they were killed.
class Capture : Immovable {
 public:
  virtual ~Capture() = default;

  // Returns the path at which the job sees the target. The job gets it as $CANNY_OUT.
  [[nodiscard]] const Path& out() const { return out_; }

  // Makes the mount visible to the calling process and its descendants, for which it may enter the job's
  // namespace. It is called in a forked child, so it must not allocate memory.
  [[nodiscard]] virtual ChildError enter(JobNamespace& /*job_namespace*/) const noexcept { return {}; }
  // A forked child calls this before it accesses the view. Otherwise its own copy of the device would keep
  // the call waiting if canny died.
  void close_device_in_child() const noexcept;

  // Returns the /dev/fuse file descriptor of the mount. The parent calls this after enter() has succeeded.
  [[nodiscard]] virtual Descriptor take_device() { return std::move(device_); }

  // Turns a failure of enter() into an error for the user.
  [[nodiscard]] virtual Error explain(const ChildError& error) const;

  // Returns the ids of the user namespace in which the mount is made.
  [[nodiscard]] virtual NamespaceIds ids() const { return NamespaceIds::of_this_process(); }

  // Says how the mount is made, for `canny doctor`.
  [[nodiscard]] virtual const char* method() const { return "fusermount3 mounts"; }

 protected:
  Path out_;
  Descriptor device_;
};

// Mounts the view over the target's own path, in a new mount namespace. This process stays outside that
// namespace.
std::unique_ptr<Capture> capture_in_namespace(const Path& target, const Path& scratch);

// Mounts the view at a new path in the scratch directory. Where fusermount3 cannot mount, only the job sees
// that mount. But the tasks of a Slurm step must all see it, so there the plugin's `mounter` mounts instead.
std::unique_ptr<Capture> capture_at_side(const Path& scratch, int mounter = -1);

// Asks the plugin's mounter to mount the view over the target, in this process's own mount namespace, which
// the plugin made. Until the result is destroyed, this process must not access the target by its path.
std::unique_ptr<Capture> capture_by_mounter(const Path& target, int mounter);

// Asks the plugin's mounter to bind the shared directory over the target, which is its parent. There is no
// FUSE device. The rule about the target's path is the same as above, and `mounter` must stay open until the
// result is destroyed.
std::unique_ptr<Capture> capture_by_binding(const Path& target, int shared_directory, int mounter);

// Asks the plugin's mounter to bind the local directory over the target. The rules are the same as above.
std::unique_ptr<Capture> capture_by_binding_local(const Path& target, int local_directory, int mounter);

// Throws if the plugin's mounter would refuse to mount over this directory.
void check_can_mount_over(const Path& target);

}  // namespace canny
