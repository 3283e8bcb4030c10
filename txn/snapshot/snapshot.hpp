// Converts a change tree to bytes and back, so that another process can continue to ship it. doc/manifest.md
// gives the format.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/scratch/scratch.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

// A RangeSaver is called for a range that has a block. It returns where another process can find the bytes,
// in one or more pieces. For a range that has shipped, it may return no pieces.
using RangeSaver = std::function<std::vector<Block::Address>(const FileRange&)>;

struct SnapshotLabel {
  std::string_view transaction;
  std::string abandoned_by;  // This is the owner's token if the owner will ship nothing more.
};

// Encodes the inodes that `is_wanted` selects, or by default all inodes. The selection must include each
// inode that a selected inode refers to. A call of the shipper that is in flight is recorded as one that may
// or may not have taken effect. The caller must hold the tree's lock.
std::string encode_snapshot(const ChangeTree& tree, const SnapshotLabel& label, const RangeSaver& save_range,
                            const std::function<bool(const Inode&)>& is_wanted = {}) REQUIRES(tree_mutex);

// Returns a record that says where the inode's staged copy is now. The caller appends it to a snapshot.
std::string encode_move(const Inode& inode) REQUIRES(tree_mutex);

// Fills a tree that has only its root. Throws an Error with ErrorKind::bad_data if the snapshot is invalid.
void decode_snapshot(std::string_view bytes, std::string_view transaction, ChangeTree& tree, Scratch& scratch)
    REQUIRES(tree_mutex);

}  // namespace canny
