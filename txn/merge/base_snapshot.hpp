// The base of a job step: the step coordinator's changes so far, from which each other node starts.
#pragma once

#include <cstdint>
#include <string>

#include "txn/base/basics.hpp"

namespace canny {

// These are the counters of the coordinator's tree at the time when the base was encoded. A merge uses them
// to tell which inodes a part knew from the base, and which inodes have changed since.
struct BaseVersion {
  InodeId next_id = no_inode;
  uint64_t changes = 0;
};

struct BaseSnapshot {
  BaseVersion version;
  std::string bytes;
};

}  // namespace canny
