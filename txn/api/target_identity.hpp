// Names the targets of a transaction that has several. The part of such a transaction that lies in one target
// is called a branch. doc/commit-protocol.md describes how the branches commit together.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

constexpr size_t max_targets = 16;

struct TargetIdentity {
  std::string path;
  // If the directory at that path has another inode number or birth time, it is not the target. It may be the
  // mount point of a file system that is not mounted, or a directory on another node's disk.
  uint64_t inode_number = 0;
  Timestamp born;  // This is zero if the file system does not tell.
  // The branch only removes files that the first branch has copied. It may always be left out, which at worst
  // leaves a file in both places.
  bool is_move_source = false;

  bool operator==(const TargetIdentity&) const = default;
};

struct BranchInfo {
  std::vector<TargetIdentity> targets;  // This is empty if the transaction has only one target.
  uint32_t index = 0;                   // This is the position of the branch's own target in that list.
  bool is_move_source = false;  // This is for the branch itself. The caller that begins the branch sets it.
};

// Says whether to look at a transaction's other targets too. One that hangs would block the caller.
enum class FollowTargets { no, yes };

}  // namespace canny
