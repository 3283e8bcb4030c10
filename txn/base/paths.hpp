// Paths as users give them, which need not exist.
#pragma once

#include "txn/base/basics.hpp"

namespace canny {

// Absolute and free of symlinks, as far as it exists.
Path resolve(const Path& path);

// Both are resolved. True also if they are the same.
bool is_within(const Path& path, const Path& directory);

}  // namespace canny
