#pragma once

#include <optional>

#include "txn/base/basics.hpp"

namespace canny {

// Where the view of a running job is mounted, if this resolved path lies in one. The path need not exist.
std::optional<Path> view_around(const Path& path);

// The same, for a view that lies below the path.
std::optional<Path> view_below(const Path& path);

}  // namespace canny
