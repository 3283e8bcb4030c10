#include "stagers/view/caller.hpp"

#include <unistd.h>

#include <algorithm>
#include <vector>

namespace canny::view {

bool has_dropped_root(fuse_req_t request) { return fuse_req_ctx(request)->uid != 0 && ::geteuid() == 0; }

bool may_keep_setgid(fuse_req_t request, const Attributes& entry) {
  const fuse_ctx& caller = *fuse_req_ctx(request);
  if (caller.uid == 0 || caller.gid == entry.gid) return true;
  std::vector<gid_t> groups(static_cast<size_t>(std::max(fuse_req_getgroups(request, 0, nullptr), 0)));
  const int count = fuse_req_getgroups(request, static_cast<int>(groups.size()), groups.data());
  groups.resize(std::min(groups.size(), static_cast<size_t>(std::max(count, 0))));
  return std::ranges::find(groups, entry.gid) != groups.end();
}

uint32_t set_id_bits_to_clear(fuse_req_t request, const Attributes& entry) {
  const uint32_t bits = entry.is_directory() ? 0 : entry.mode & (S_ISUID | S_ISGID);
  // Without execute permission for the group, the setgid bit has another meaning, so a member of the group
  // keeps it.
  const bool keeps_setgid =
      (bits & S_ISGID) != 0 && (entry.mode & S_IXGRP) == 0 && may_keep_setgid(request, entry);
  return keeps_setgid ? bits & S_ISUID : bits;
}

}  // namespace canny::view
