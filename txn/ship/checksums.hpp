// Computes the checksums of staged files, as far as possible from the bytes that are on this node.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "txn/checksum/running_checksum.hpp"
#include "txn/ship/manifest_writer.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

// Describes what one batch of a transfer does to a staged copy.
struct StagedChange {
  std::optional<uint64_t> truncate_first;
  std::span<const FileRange> ranges;
  std::optional<uint64_t> complete_size;  // This is the file's size, if the batch completes the file.
};

// Says how one batch continues a file's checksum.
struct BatchChecksum {
  RunningChecksum sum;
  // These bytes are to be added. They may include bytes that have shipped ahead of earlier ones.
  std::vector<FileRange> ranges;
  bool has_ranges_of_batch = false;  // They are exactly the bytes that the batch sends.
  bool has_external_block = false;   // This implies `has_ranges_of_batch`.
};

// Call this before a batch is sent. It forgets what the batch makes wrong, and returns nothing if the
// checksum cannot continue or need not.
std::optional<BatchChecksum> begin_checksum(Inode& inode, const StagedChange& change) REQUIRES(tree_mutex);
// Gives a block to each range whose bytes have left scratch. Returns false if the staged file cannot be
// opened.
bool open_evicted_ranges(TreeContext& context, TreeLock& lock, const Inode& inode,
                         std::vector<FileRange>& ranges) REQUIRES(tree_mutex);
// Call this once the batch is synced. `sum` must include a hole at the end of a complete file.
void end_checksum(Inode& inode, RunningChecksum sum, bool is_complete) REQUIRES(tree_mutex);

// Adds the ranges to the sum, from their blocks. Returns false if one cannot be read.
bool add_ranges(BatchChecksum& checksum);

// Returns the checksum that a file will have after the commit, or an empty string if that is not known yet.
// The checksum of a patched file is never known, because the commit may merge it with another change.
std::string known_checksum(const Inode& inode) REQUIRES(tree_mutex);

// Call this after the drain. It computes and records the checksums of the staged files that have none. Bytes
// that have left scratch are read from the target. A file that cannot be read is left to the commit.
void complete_checksums(TreeContext& context, TreeLock& lock, ManifestWriter& manifest_writer)
    REQUIRES(tree_mutex);

}  // namespace canny
