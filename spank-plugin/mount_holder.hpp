// Implements the mount holder, a process that keeps the target's file system mounted while the job runs.
//
// An automounter unmounts a file system that is idle in the node's own mount namespace, and the view goes
// with it. The job and canny use only their namespace's copy of that mount. So the holder stays outside, and
// keeps a directory open there. It has only the user's ids, and gives nothing back.
#pragma once

#include <sys/types.h>

#include "spank-plugin/mounter.hpp"
#include "txn/base/descriptor.hpp"

namespace canny::spank {

struct MountHolder {
  Descriptor socket;  // canny sends the target's absolute path here, as one message.
  pid_t pid = 0;

  // Forks the holder, which dies with this process. Call this before start_mounter().
  static MountHolder start(const UserIdentity& user);

  // Kills the holder and reaps it.
  void stop();
};

}  // namespace canny::spank
