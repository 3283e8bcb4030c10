// Decides what the shipper must do next so that an inode's staged copy matches the tree.
//
// The shipper does not replay the writer's operations. It compares the tree with the staged copy, so a file
// that is created and deleted before its turn comes never reaches the target.
#pragma once

#include <string_view>

#include "txn/tree/change_tree.hpp"

namespace canny {

enum class ShipStep {
  // There is nothing to do, or nothing until another step frees the inode's name or empties its directory.
  none,
  wait_for_directory,  // The directory that the inode belongs in has not been created yet.
  wait_for_renames,    // The inode's destination is inside its own staged copy, until other directories move.
  create,
  rename,
  remove,
  transfer,  // This writes the bytes, sets the attributes and syncs.
};

struct NextAction {
  ShipStep step = ShipStep::none;
  StagedLocation location;  // This is the name that the step creates, renames to or removes.

  [[nodiscard]] bool is_wait() const {
    return step == ShipStep::wait_for_directory || step == ShipStep::wait_for_renames;
  }
};

// These are the inputs to the decision that do not come from the tree.
struct ShipConditions {
  std::string_view transaction;
  bool is_draining = false;
  bool is_scratch_full = false;
  uint64_t flush_bytes = 0;  // An open file ships once it has this many unshipped bytes.
  uint64_t first_slot = 0;   // An inode's slot number is this number plus its id.
};

NextAction next_action(const ChangeTree& tree, const Inode& inode, const ShipConditions& conditions)
    REQUIRES(tree_mutex);

// Returns true if a regular file has bytes or attributes that have not shipped, whether or not they are due.
bool has_unshipped_changes(const Inode& inode) REQUIRES(tree_mutex);

}  // namespace canny
