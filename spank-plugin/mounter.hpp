// Implements the mounter, a process that runs as root. A user's process can ask only one thing of it: to
// cover a directory that the user may write to, either with FUSE or with a directory that the user
// owns; or to show an input read-only over such a directory, or over a file in one. job/protocol/mounter.hpp
// defines the requests.
#pragma once

#include <sys/types.h>

#include <vector>

#include "txn/base/descriptor.hpp"

namespace canny::spank {

struct UserIdentity {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
};

enum class ViewAccess { user_only, everybody };

// Moves this process into a new mount namespace, and starts a mounter there. Returns the socket for requests.
// The mounter exits when that socket is closed or this process ends.
Descriptor start_mounter(const UserIdentity& user, ViewAccess access);

}  // namespace canny::spank
