#include "txn/tree/file_reads.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"
#include "txn/scratch/segment.hpp"

namespace canny {
namespace {

std::vector<FileRange> ranges_within(const Inode& inode, Extent extent) REQUIRES(tree_mutex) {
  if (inode.content) return inode.content->within(extent);
  return {{extent, inode.is_old() ? RangeLocation::original : RangeLocation::staged}};
}

// Returns the first extent of data at or after the offset. Only an original file can have holes that the tree
// does not know about.
std::optional<Extent> next_data(TreeContext& context, TreeLock& lock, Inode& inode, uint64_t offset)
    REQUIRES(tree_mutex) {
  while (offset < inode.attributes.size) {
    const std::optional<FileRange> range =
        inode.content ? inode.content->next_data(offset)
                      : ranges_within(inode, {offset, inode.attributes.size - offset}).front();
    if (!range || range->location != RangeLocation::original) return range;
    const auto file = backing_file(context, lock, inode, RangeLocation::original);
    const TreeUnlock unlocked(lock);
    if (const auto data = file->first_data_extent(*range)) return data;
    offset = range->end();
  }
  return std::nullopt;
}

}  // namespace

std::shared_ptr<const File> backing_file(TreeContext& context, TreeLock& lock, Inode& inode,
                                         RangeLocation location) {
  const auto cached =
      location == RangeLocation::original ? &RareFields::open_original : &RareFields::open_staged;
  if (inode.rare_fields().*cached) return inode.rare_fields().*cached;
  auto file = std::make_shared<const File>(location == RangeLocation::original
                                               ? context.opener.open_original(lock, inode, O_RDONLY)
                                               : context.opener.open_staged(lock, inode, O_RDONLY));
  if (inode.references.opens > 0) inode.rare_fields().*cached = file;
  return file;
}

namespace {

size_t read_ranges(TreeContext& context, TreeLock& lock, Inode& inode, uint64_t offset,
                   std::span<char> buffer) REQUIRES(tree_mutex) {
  if (offset >= inode.attributes.size) return 0;
  buffer = buffer.first(std::min<uint64_t>(buffer.size(), inode.attributes.size - offset));
  const std::vector<FileRange> ranges = ranges_within(inode, {offset, buffer.size()});
  std::shared_ptr<const File> original;
  std::shared_ptr<const File> staged;
  for (const FileRange& range : ranges) {
    if (range.location == RangeLocation::original && !original)
      original = backing_file(context, lock, inode, range.location);
    if (range.location == RangeLocation::staged && !staged)
      staged = backing_file(context, lock, inode, range.location);
  }

  const TreeUnlock unlocked(lock, original || staged ? TreeUnlock::For::target : TreeUnlock::For::local_work);
  size_t filled = 0;
  for (const FileRange& range : ranges) {
    if (range.location == RangeLocation::erased) continue;
    const std::span<char> part = buffer.subspan(range.offset - offset, range.length);
    std::fill(buffer.begin() + static_cast<ptrdiff_t>(filled), part.begin(), '\0');
    filled = range.end() - offset;
    if (range.block) {
      range.block->read(range.block_offset, part);
      continue;
    }
    const File& file = range.location == RangeLocation::original ? *original : *staged;
    retry_transient_unless_stale(context.target.options(), [&] {
      if (file.read(range.offset, part) != part.size())
        throw IoError(ENODATA, "read", "a file that has shrunk");
    });
  }
  std::fill(buffer.begin() + static_cast<ptrdiff_t>(filled), buffer.end(), '\0');
  return buffer.size();
}

}  // namespace

size_t read_inode(TreeContext& context, TreeLock& lock, Inode& inode, uint64_t offset,
                  std::span<char> buffer) {
  try {
    return read_ranges(context, lock, inode, offset, buffer);
  } catch (const ScratchDamage&) {
    if (!inode.content) throw;
    // Scratch is damaged, but the bytes that have shipped are still intact on the target.
    inode.content->evict({offset, buffer.size()});
  }
  return read_ranges(context, lock, inode, offset, buffer);
}

std::optional<uint64_t> seek_in_inode(TreeContext& context, TreeLock& lock, Inode& inode, uint64_t offset,
                                      int whence) {
  if (offset >= inode.attributes.size) return std::nullopt;
  std::optional<Extent> data = next_data(context, lock, inode, offset);
  if (whence == SEEK_DATA) return data ? std::optional(data->offset) : std::nullopt;
  for (; data && data->offset == offset; data = next_data(context, lock, inode, offset)) offset = data->end();
  return offset;
}

}  // namespace canny
