// The ways to put a view where a job will write to it. See doc/run.md.
#pragma once

#include <memory>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"

namespace canny {

// A step that failed in a forked child. The text is a literal, so the parent can read it too.
struct Obstacle {
  int code = 0;
  const char* step = nullptr;
};

// A FUSE mount. It goes when this object and the process that entered it do, however they end.
class Capture : Immovable {
 public:
  virtual ~Capture() = default;

  // Where the job finds the view.
  [[nodiscard]] const Path& out() const { return out_; }

  // Called in the forked child whose descendants are to see the view. It must not allocate.
  [[nodiscard]] virtual Obstacle enter() const noexcept { return {}; }

  // The mounted /dev/fuse descriptor. Called in the parent, once enter() has succeeded.
  [[nodiscard]] virtual Descriptor take_device() { return std::move(device_); }

 protected:
  Path out_;
  Descriptor device_;
};

// The view covers the target's own path, in a mount namespace that this process stays out of.
std::unique_ptr<Capture> capture_in_namespace(const Path& target, const Path& scratch);

// The view is at a new path in scratch.
std::unique_ptr<Capture> capture_at_side(const Path& scratch);

// The view covers the target in this process's own namespace, which the Slurm plugin made. Until the
// result is destroyed, this process must not reach the target by path.
std::unique_ptr<Capture> capture_by_mounter(const Path& target, int mounter);

// The same, but what covers the target is a directory in it, and there is no device. The mounter is needed
// until the result is destroyed.
std::unique_ptr<Capture> capture_by_binding(const Path& target, int stage, int mounter);

// Throws if the plugin's mounter would refuse this directory.
void check_coverable(const Path& target);

// What to tell the user about a failed enter().
Error explain(const Obstacle& obstacle);

}  // namespace canny
