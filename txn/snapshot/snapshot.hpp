// A change tree as bytes, so that another process can go on shipping it. doc/manifest.md gives the format.
#pragma once

#include "txn/scratch/scratch.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

// Says where a range that has a block is to be found again, in one or more pieces. For a range that has
// shipped it may return none.
using RangeSaver = std::function<std::vector<Block::Address>(const FileRange&)>;

struct SnapshotLabel {
  std::string_view transaction;
  std::string abandoned_by;  // the token of the owner, if it will ship nothing more
};

// The tree is locked. A step of the shipper that is in flight is recorded as one that may or may not have
// happened. The nodes that are wanted, by default all, must include those that they refer to.
std::string encode_snapshot(const ChangeTree& tree, const SnapshotLabel& label, const RangeSaver& save_range,
                            const std::function<bool(const Inode&)>& is_wanted = {});

// A record to append to a snapshot, which says where the node's staged copy is now.
std::string encode_step(const Inode& inode);

// Fills a tree that has only its root. Throws Error with Failure::bad_data.
void decode_snapshot(std::string_view bytes, std::string_view transaction, ChangeTree& tree,
                     Scratch& scratch);

}  // namespace canny
