// Defines the requests that canny sends to the mounter, the plugin's process that mounts as root. A request
// and its answer are each one FdMessage. The number in the answer is 0 or an errno.
#pragma once

#include <cstdint>

namespace canny::protocol {

// The number in a request says what the mounter should do with the directory that comes with the request.
enum MounterRequest : uint8_t {
  mount_view,        // Mount FUSE over the directory. The answer carries the /dev/fuse descriptor.
  bind_over_parent,  // Bind the directory over its own parent.
  unbind,            // Undo the last bind_over_parent. This request carries no directory.
};

// Every view is mounted with this file system type and these options.
constexpr const char* view_type = "fuse.canny";
constexpr const char* view_options = "default_permissions";

}  // namespace canny::protocol
