// What a file system does to attributes: what a new entry inherits, and what one change does to the others.
#pragma once

#include "txn/tree/model.hpp"
#include "txn/workspace.hpp"

namespace canny {

// Makes a node, with no name yet, as the probed directory would.
Node& make_node(ChangeTree& tree, const Node& directory, const NewNode& what);

void change_attributes(Model& model, TreeLock& lock, Node& node, const AttributeChange& change);

// Notes that an entry came into or left the directory.
void stamp_directory(ChangeTree& tree, Node& directory, int subdirectories);

// True if the time of its last entry must reach the target, though nobody set it.
bool keeps_implied_time(const ChangeTree& tree, const Node& directory);

NodeInfo info_of(const Node& node);

}  // namespace canny
