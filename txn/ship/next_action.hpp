// Decides the next step that brings a node's staged copy closer to what the tree says. The shipper replays
// no operations, so what was made and deleted young never reaches the target. The tree must be locked.
#pragma once

#include <string_view>

#include "txn/tree/change_tree.hpp"

namespace canny {

enum class Step {
  none,  // or none until somebody frees the name, or empties the directory, that it waits for
  await_directory,
  await_moves,  // its destination lies inside its own staged copy
  create,
  move,
  remove,
  fill,  // bytes, attributes and the sync
};

struct NextAction {
  Step step = Step::none;
  StagedLocation place;  // where the step changes a name
};

struct ShipperState {
  std::string_view transaction;
  bool is_draining = false;
  bool is_short_of_room = false;
  uint64_t enough_bytes = 0;  // of an open file, to be worth a visit
  uint64_t first_slot = 0;
};

NextAction next_action(const ChangeTree& tree, const Inode& inode, const ShipperState& mood);

// True if some of a file has yet to ship, whether or not it is time.
bool has_unshipped_changes(const Inode& inode);

}  // namespace canny
