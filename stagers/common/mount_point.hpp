// Recognises mount points, and finds the mount on which a path lies.
#pragma once

#include "txn/base/basics.hpp"

namespace canny {

// Returns true if something is mounted on the absolute path, even a part of the same file system. If the last
// name of the path is a symlink, it is not followed.
bool is_mount_point(const Path& path);

// Returns the deepest mount point that is the resolved path or lies above it.
Path mount_point_of(Path path);

}  // namespace canny
