// Removes an entry that a commit has added, with all that the commit published below it.
#pragma once

#include <set>
#include <string>

#include "stagers/undo/published_index.hpp"
#include "stagers/undo/undo_state.hpp"

namespace canny {

struct NewEntry {
  InodeId directory = no_inode;
  std::string name;
  std::string path;
  InodeInfo now;
  const PublishedEntry* published = nullptr;
};

// An entry that has changed or appeared since is a conflict. If it stays, so do the directories above it. The
// same holds for the old entries in `staying`, which the commit moved here, and which cannot be moved back.
void remove_new_entry(UndoState& state, const KeptInterval& interval, const PublishedIndex& index,
                      const std::set<InodeId>& staying, NewEntry top);

}  // namespace canny
