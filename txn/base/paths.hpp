// Resolves and compares the paths that users give. These paths need not exist.
#pragma once

#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// Returns the absolute form of the path, with no ".", no ".." and no symlinks. Components that do not exist
// are kept as they are. Throws if the path is empty, or if a symlink in it cannot be followed.
Path resolve(const Path& path);

// Returns true if `path` is `directory` or lies below it. Both paths must already be resolved.
bool is_within(const Path& path, const Path& directory);
bool is_within_any(const Path& path, const std::vector<Path>& directories);

}  // namespace canny
