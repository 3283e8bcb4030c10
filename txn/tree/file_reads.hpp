// Reading a file's bytes from wherever they are. The caller keeps the node alive.
#pragma once

#include "txn/tree/model.hpp"

namespace canny {

// The original, or the staged copy. It stays open while the node does.
std::shared_ptr<const File> file_behind(Model& model, TreeLock& lock, Node& node, Where where);

// Short only at the end of the file.
size_t read_node(Model& model, TreeLock& lock, Node& node, uint64_t offset, std::span<char> buffer);

// As lseek with SEEK_DATA or SEEK_HOLE.
std::optional<uint64_t> seek_in_node(Model& model, TreeLock& lock, Node& node, uint64_t offset, int whence);

}  // namespace canny
