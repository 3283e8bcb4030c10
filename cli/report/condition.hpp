// What a transaction on a target means to its user: its state and its owner's fate, in one word.
#pragma once

#include <string>

#include "cli/records/lookup.hpp"

namespace canny {

enum class Condition {
  running,
  committing,
  unknown,  // its owner is on another node, and cannot be shown to be alive or dead
  held,
  stalled,
  dead,
  half_published,
  cleaning,  // it was committed or rolled back, and hidden names remain
  damaged,
  foreign,  // another user's
};

Condition condition_of(const StoredTransaction& stored);
std::string name_of(Condition condition);

// Whether it stays on the target until its user decides.
bool needs_attention(Condition condition);

// The condition in a sentence that goes on from "it is".
std::string explain(const StoredTransaction& stored);

// What the user would type to move it on; empty if there is nothing to do but wait.
std::string next_command(const Found& found);

}  // namespace canny
