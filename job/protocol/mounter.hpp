// Defines the requests that canny sends to the mounter, the plugin's process that mounts as root. A request
// and its answer are each one FdMessage. The number in the answer is 0 or an errno.
#pragma once

#include <sys/mount.h>
#include <sys/statvfs.h>

#include <cerrno>
#include <cstdint>
#include <string_view>

#include "job/protocol/fd_message.hpp"

namespace canny::protocol {

// The number in a request says what the mounter should do with the directory that comes with the request.
enum MounterRequest : uint8_t {
  mount_view,        // Mount FUSE over the directory. The answer carries the /dev/fuse descriptor.
  bind_over_parent,  // Bind the directory over its own parent.
  unbind,            // Undo the latest bind that remains. This request carries no directory.
  set_bind_source,   // Check the directory, and remember it for the next bind_source_over.
  bind_source_over,  // Bind that source over the directory.
  // These two requests carry a name too, and apply to the entry of that name in the directory.
  set_input_source,  // Check the entry, and remember it for the next bind_input_over.
  bind_input_over,   // Bind that source over the entry, read-only.
};

// Sends a request, and waits for the answer. Its number is EPIPE if the mounter does not answer. This does
// not allocate.
inline FdMessage ask_mounter(int mounter, MounterRequest request, int directory, std::string_view name = {}) {
  FdMessage answer{.number = EPIPE};
  if (send_fd_message(mounter, request, directory, name)) receive_fd_message(mounter, answer);
  return answer;
}

// Returns the flags for mount() that make a new bind nosuid and nodev, and give it the restrictions that
// `statvfs_flags` has.
constexpr unsigned long restricted_bind_flags(unsigned long statvfs_flags) {
  // Older headers lack these two flags, which came with Linux 5.10.
  constexpr unsigned long st_nosymfollow = 0x2000;
  constexpr unsigned long ms_nosymfollow = 0x100;
  unsigned long flags = MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV;
  if ((statvfs_flags & ST_RDONLY) != 0) flags |= MS_RDONLY;
  if ((statvfs_flags & ST_NOEXEC) != 0) flags |= MS_NOEXEC;
  if ((statvfs_flags & st_nosymfollow) != 0) flags |= ms_nosymfollow;
  return flags;
}

// Every view is mounted with this file system type and these options.
constexpr const char* view_type = "fuse.canny";
constexpr const char* view_options = "default_permissions";

}  // namespace canny::protocol
