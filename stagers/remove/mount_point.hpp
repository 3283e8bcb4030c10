// Recognises mount points, which `canny rm` refuses to remove.
#pragma once

#include "txn/base/basics.hpp"

namespace canny {

// Returns true if something is mounted on the absolute path, even a part of the same file system. If the last
// name of the path is a symlink, it is not followed.
bool is_mount_point(const Path& path);

}  // namespace canny
