// A change tree as bytes, so that another process can go on shipping it. doc/manifest.md gives the format.
#pragma once

#include "txn/scratch/scratch.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

// Says where each unshipped range is to be found again, in one or more pieces.
using Shelver = std::function<std::vector<Block::Address>(const Range&)>;

// The tree is locked, and no step of the shipper is in flight. The nodes that are wanted, by default all,
// must include those that they refer to.
std::string encode_snapshot(const ChangeTree& tree, std::string_view transaction, const Shelver& shelve,
                            const std::function<bool(const Node&)>& is_wanted = {});

// Fills a tree that has only its root. Throws Error with Failure::bad_data.
void decode_snapshot(std::string_view bytes, std::string_view transaction, ChangeTree& tree,
                     Scratch& scratch);

}  // namespace canny
