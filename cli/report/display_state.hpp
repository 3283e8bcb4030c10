// Gives the one-word state that `canny status` shows. It combines the state of a transaction's manifest with
// whether its owner is alive.
#pragma once

#include <string>

#include "txn/stored.hpp"

namespace canny {

enum class DisplayState {
  running,
  committing,
  unknown,  // The owner is on another node, and canny cannot tell whether it is alive.
  held,
  stalled,
  dead,
  half_published,
  cleaning,  // The transaction was committed or rolled back, but hidden names remain.
  damaged,
  foreign,  // The transaction belongs to another user.
};

DisplayState display_state_of(const StoredTransaction& stored);
std::string name_of(DisplayState display_state);

// Returns true if a transaction in this state stays on the target until its user acts.
bool needs_attention(DisplayState display_state);

// Describes the state in words that can follow "it is".
std::string explain_state(const StoredTransaction& stored);

}  // namespace canny
