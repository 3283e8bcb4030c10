// Chooses the targets of a transaction that removes entries in several places.
#pragma once

#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

struct RemovalTarget {
  Path path;
  std::vector<Path> entries;  // None of these lies inside another.
};

// Returns one target for each file system, which is the deepest directory that contains the entries there. If
// the user cannot write to that directory, several below it take its place. An entry that lies inside another
// is left out. The paths must be resolved but for their last names, and their parents must be writable.
std::vector<RemovalTarget> choose_removal_targets(std::vector<Path> entries);

}  // namespace canny
