// The map that says where each byte of a file is stored.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "txn/scratch/block.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

enum class RangeLocation : uint8_t {
  original,  // The bytes are in the old file on the target.
  local,     // The bytes are only in a block.
  both,      // The bytes are synced in the staged file, and are still in a block.
  staged,    // The bytes are only in the staged file, where they are synced.
  erased,    // The range is a hole, but the staged file may still have bytes there.
};

struct FileRange : Extent {
  RangeLocation location = RangeLocation::local;
  BlockRef block;
  uint64_t block_offset = 0;

  [[nodiscard]] bool is_unshipped() const {
    return location == RangeLocation::local || location == RangeLocation::erased;
  }
  // Returns the part of the range that is inside the extent. The two must overlap.
  [[nodiscard]] FileRange clipped_to(Extent extent) const;
};

// A file is a set of ranges that do not overlap. A gap between ranges is a hole. Bytes that have left scratch
// keep their range, so they are never mistaken for a hole. The class does no locking of its own.
class FileContent {
 public:
  static constexpr uint64_t unknown_size = UINT64_MAX;

  void assign(FileRange range);
  void punch(Extent extent);
  void truncate(uint64_t size);

  // Returns the ranges that overlap the extent, in order and clipped to it.
  [[nodiscard]] std::vector<FileRange> within(Extent extent) const;
  [[nodiscard]] std::vector<FileRange> all() const { return within({0, UINT64_MAX}); }
  // Returns the first data at or after the offset.
  [[nodiscard]] std::optional<FileRange> next_data(uint64_t offset) const;
  [[nodiscard]] uint64_t bytes(RangeLocation location) const {
    return bytes_.at(static_cast<size_t>(location));
  }
  [[nodiscard]] uint64_t data_bytes() const;
  [[nodiscard]] bool has_unshipped() const {
    return bytes(RangeLocation::local) + bytes(RangeLocation::erased) > 0 || pending_truncation;
  }

  // Returns the first unshipped ranges, with at most this much data in all.
  [[nodiscard]] std::vector<FileRange> unshipped(uint64_t max_bytes);
  // Records that a range from unshipped() is synced. Parts that have been rewritten since then stay
  // unshipped.
  void mark_shipped(const FileRange& shipped);
  // Releases the blocks of the shipped ranges in the extent.
  void evict(Extent extent);

  // Call this if the staged file has vanished. All bytes that are still in a block become unshipped.
  void forget_staged_file();

  // The staged file must be truncated to this size before anything else is written to it.
  std::optional<uint64_t> pending_truncation;
  // A transfer has taken over this truncation, and has not synced it yet.
  std::optional<uint64_t> truncation_in_flight;
  uint64_t staged_size = 0;

 private:
  using Ranges = std::map<uint64_t, FileRange>;

  [[nodiscard]] Ranges::const_iterator first_ending_after(uint64_t offset) const;
  void split_at(uint64_t offset);
  void clear(Extent extent);

  Ranges ranges_;
  std::array<uint64_t, 5> bytes_{};
  uint64_t shipped_below_ = 0;  // No unshipped range starts before this offset.
};

}  // namespace canny
