// Runs as root. The only thing that a user's process can ask of it is to cover one of the user's directories:
// with FUSE, or with a subdirectory of its own.
#pragma once

#include <sys/types.h>

#include <vector>

#include "txn/base/descriptor.hpp"

namespace canny::spank {

struct Identity {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
};

enum class Audience { user_only, everybody };

// Moves this process to a new mount namespace and starts a mounter there, which ends when the returned socket
// is closed. Given a directory that the user may write to, it answers with a mounted /dev/fuse descriptor,
// and otherwise with an errno. MounterRequest names the two other things that it does.
Descriptor start_mounter(const Identity& user, Audience audience);

}  // namespace canny::spank
