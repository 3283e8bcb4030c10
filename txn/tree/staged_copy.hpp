// Parts a new directory from its staged copy. Nothing may be on its way to the target meanwhile.
#pragma once

#include "txn/tree/model.hpp"

namespace canny {

// By where the staged copies lie now, which may not be where the job has put them.
bool is_staged_within(const Node* directory, const Node& ancestor);

// A staged file that is shorter than this is damaged, or half a copy.
uint64_t least_staged_size(const Node& node);

// Gives the entries that are staged in one directory to another node, which now stands for it.
void hand_over_staged(ChangeTree& tree, Node& from, Node& to);

// The staged copy passes to a node without a name, which the shipper empties and deletes.
void abandon_staged_copy(Model& model, Node& directory);

}  // namespace canny
