// Where each byte of a file is.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "txn/scratch/block.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

enum class RangeLocation : uint8_t {
  original,  // in the file as it was before the transaction
  local,     // only in a block
  both,      // synced in the staged file, and still in a block
  staged,    // synced in the staged file
  erased,    // a hole, where the staged file may still have bytes
};

struct FileRange : Extent {
  RangeLocation where = RangeLocation::local;
  BlockRef block;
  uint64_t block_offset = 0;

  [[nodiscard]] bool is_unshipped() const {
    return where == RangeLocation::local || where == RangeLocation::erased;
  }
  // The part within the extent, which must overlap it.
  [[nodiscard]] FileRange clipped_to(Extent extent) const;
};

// A file as ranges that do not overlap. What no range covers is a true hole, so bytes that left scratch are
// never mistaken for one. The caller locks.
class FileContent {
 public:
  static constexpr uint64_t unknown_size = UINT64_MAX;

  void assign(FileRange range);
  void punch(Extent extent);
  void truncate(uint64_t size);

  // In order, and clipped to the extent.
  [[nodiscard]] std::vector<FileRange> within(Extent extent) const;
  [[nodiscard]] std::vector<FileRange> all() const { return within({0, UINT64_MAX}); }
  // The first range that ends after the offset and is no hole.
  [[nodiscard]] std::optional<FileRange> next_data(uint64_t offset) const;
  [[nodiscard]] uint64_t bytes(RangeLocation where) const { return bytes_.at(static_cast<size_t>(where)); }
  [[nodiscard]] uint64_t data_bytes() const;
  [[nodiscard]] bool has_unshipped() const {
    return bytes(RangeLocation::local) + bytes(RangeLocation::erased) > 0 || cut;
  }

  // The first unshipped ranges, with about this much data.
  [[nodiscard]] std::vector<FileRange> unshipped(uint64_t most_bytes);
  // Notes that a range from unshipped() is synced, where it has not been rewritten since.
  void mark_shipped(const FileRange& shipped);
  // Lets go of the blocks of shipped ranges.
  void evict(Extent extent);

  // The staged file has vanished, so all that is still in a block has to ship again.
  void forget_staged_file();

  // The staged file must be cut to this size before anything else is written to it.
  std::optional<uint64_t> cut;
  std::optional<uint64_t> cut_in_flight;  // taken from `cut` by a transfer that has not been synced yet
  uint64_t staged_size = 0;

 private:
  using Ranges = std::map<uint64_t, FileRange>;

  [[nodiscard]] Ranges::const_iterator first_ending_after(uint64_t offset) const;
  void split_at(uint64_t offset);
  void clear(Extent extent);

  Ranges ranges_;
  std::array<uint64_t, 5> bytes_{};
  uint64_t shipped_below_ = 0;  // no unshipped range starts before this
};

}  // namespace canny
