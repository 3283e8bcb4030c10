#include "txn/tree/file_reads.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "txn/base/process.hpp"
#include "txn/scratch/segment.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

std::vector<Range> ranges_within(const Node& node, Extent extent) {
  if (node.content) return node.content->within(extent);
  return {{extent, node.is_old() ? Where::original : Where::staged}};
}

// The first data at or after the offset. Only an original can have holes that the tree does not know of.
std::optional<Extent> next_data(Model& model, TreeLock& lock, Node& node, uint64_t offset) {
  while (offset < node.attributes.size) {
    const std::optional<Range> range =
        node.content ? node.content->next_data(offset)
                     : ranges_within(node, {offset, node.attributes.size - offset}).front();
    if (!range || range->where != Where::original) return range;
    const auto file = file_behind(model, lock, node, Where::original);
    const Unlocked unlocked(lock);
    if (const auto data = file->first_data_within(*range)) return data;
    offset = range->end();
  }
  return std::nullopt;
}

}  // namespace

std::shared_ptr<const File> file_behind(Model& model, TreeLock& lock, Node& node, Where where) {
  const auto kept = where == Where::original ? &Extras::original : &Extras::staged;
  if (node.extra().*kept) return node.extra().*kept;
  auto file = std::make_shared<const File>(where == Where::original
                                               ? model.locator.open_original(lock, node, O_RDONLY)
                                               : model.locator.open_staged(lock, node, O_RDONLY));
  if (node.opens > 0) node.extra().*kept = file;
  return file;
}

namespace {

size_t read_ranges(Model& model, TreeLock& lock, Node& node, uint64_t offset, std::span<char> buffer) {
  if (offset >= node.attributes.size) return 0;
  buffer = buffer.first(std::min<uint64_t>(buffer.size(), node.attributes.size - offset));
  const std::vector<Range> ranges = ranges_within(node, {offset, buffer.size()});
  std::shared_ptr<const File> original;
  std::shared_ptr<const File> staged;
  for (const Range& range : ranges) {
    if (range.where == Where::original && !original) original = file_behind(model, lock, node, range.where);
    if (range.where == Where::staged && !staged) staged = file_behind(model, lock, node, range.where);
  }

  lock.unlock();
  const Finally relock([&] { lock.lock(); });
  if (original || staged) about_to_wait();
  size_t filled = 0;
  for (const Range& range : ranges) {
    if (range.where == Where::erased) continue;
    const std::span<char> part = buffer.subspan(range.offset - offset, range.length);
    std::fill(buffer.begin() + static_cast<ptrdiff_t>(filled), part.begin(), '\0');
    filled = range.end() - offset;
    if (range.block) {
      range.block->read(range.block_offset, part);
      continue;
    }
    const File& file = range.where == Where::original ? *original : *staged;
    persist_unless_stale(model.site.target(), [&] {
      if (file.read(range.offset, part) != part.size())
        throw IoError(ENODATA, "read", "a file that has shrunk");
    });
  }
  std::fill(buffer.begin() + static_cast<ptrdiff_t>(filled), buffer.end(), '\0');
  return buffer.size();
}

}  // namespace

size_t read_node(Model& model, TreeLock& lock, Node& node, uint64_t offset, std::span<char> buffer) {
  try {
    return read_ranges(model, lock, node, offset, buffer);
  } catch (const ScratchDamage&) {
    if (!node.content) throw;
    node.content->evict({offset, buffer.size()});  // What has shipped is still whole on the target.
  }
  return read_ranges(model, lock, node, offset, buffer);
}

std::optional<uint64_t> seek_in_node(Model& model, TreeLock& lock, Node& node, uint64_t offset, int whence) {
  if (offset >= node.attributes.size) return std::nullopt;
  std::optional<Extent> data = next_data(model, lock, node, offset);
  if (whence == SEEK_DATA) return data ? std::optional(data->offset) : std::nullopt;
  for (; data && data->offset == offset; data = next_data(model, lock, node, offset)) offset = data->end();
  return offset;
}

}  // namespace canny
