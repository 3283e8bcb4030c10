#include "txn/tree/file_content.hpp"

#include <algorithm>

namespace canny {
namespace {

bool can_join(const FileRange& left, const FileRange& right) {
  return left.end() == right.offset && left.location == right.location && !left.block && !right.block;
}

}  // namespace

FileRange FileRange::clipped_to(Extent extent) const {
  const uint64_t start = std::max(offset, extent.offset);
  return {{start, std::min(end(), extent.end()) - start},
          location,
          block,
          block ? block_offset + (start - offset) : 0};
}

FileContent::Ranges::const_iterator FileContent::first_ending_after(uint64_t offset) const {
  const auto after = ranges_.upper_bound(offset);
  return after != ranges_.begin() && std::prev(after)->second.end() > offset ? std::prev(after) : after;
}

void FileContent::split_at(uint64_t offset) {
  const auto after = ranges_.lower_bound(offset);
  if (after == ranges_.begin()) return;
  FileRange& left = std::prev(after)->second;
  if (left.end() <= offset) return;
  ranges_.emplace_hint(after, offset, left.clipped_to({offset, left.end() - offset}));
  left.length = offset - left.offset;
}

void FileContent::clear(Extent extent) {
  split_at(extent.offset);
  split_at(extent.end());
  for (auto at = ranges_.lower_bound(extent.offset); at != ranges_.end() && at->first < extent.end();
       at = ranges_.erase(at)) {
    bytes_.at(static_cast<size_t>(at->second.location)) -= at->second.length;
  }
}

void FileContent::assign(FileRange range) {
  if (range.length == 0) return;
  clear(range);
  bytes_.at(static_cast<size_t>(range.location)) += range.length;
  if (range.is_unshipped()) shipped_below_ = std::min(shipped_below_, range.offset);

  auto after = ranges_.lower_bound(range.offset);
  if (after != ranges_.end() && can_join(range, after->second)) {
    range.length += after->second.length;
    after = ranges_.erase(after);
  }
  if (after != ranges_.begin() && can_join(std::prev(after)->second, range)) {
    std::prev(after)->second.length += range.length;
  } else {
    ranges_.emplace_hint(after, range.offset, std::move(range));
  }
}

void FileContent::punch(Extent extent) {
  for (const FileRange& range : within(extent)) {
    // A local range becomes `erased` too. Its bytes may be in flight, or may lie over older bytes that have
    // shipped.
    if (range.location == RangeLocation::original) {
      clear(range);
    } else {
      assign({{range.offset, range.length}, RangeLocation::erased});
    }
  }
}

void FileContent::truncate(uint64_t size) {
  clear({size, UINT64_MAX - size});
  if (size < staged_size) pending_truncation = std::min(size, pending_truncation.value_or(size));
}

std::vector<FileRange> FileContent::within(Extent extent) const {
  std::vector<FileRange> found;
  if (extent.length == 0) return found;
  for (auto at = first_ending_after(extent.offset); at != ranges_.end() && at->first < extent.end(); ++at) {
    found.push_back(at->second.clipped_to(extent));
  }
  return found;
}

std::optional<FileRange> FileContent::next_data(uint64_t offset) const {
  for (auto at = first_ending_after(offset); at != ranges_.end(); ++at) {
    if (at->second.location != RangeLocation::erased)
      return at->second.clipped_to({offset, UINT64_MAX - offset});
  }
  return std::nullopt;
}

uint64_t FileContent::data_bytes() const {
  return bytes(RangeLocation::original) + bytes(RangeLocation::local) + bytes(RangeLocation::both) +
         bytes(RangeLocation::staged);
}

std::vector<FileRange> FileContent::unshipped(uint64_t max_bytes) {
  std::vector<FileRange> found;
  for (auto at = first_ending_after(shipped_below_); at != ranges_.end() && max_bytes > 0; ++at) {
    const FileRange& range = at->second;
    if (!range.is_unshipped()) continue;
    found.push_back(range.block ? range.clipped_to({range.offset, std::min(range.length, max_bytes)})
                                : range);
    if (range.block) max_bytes -= found.back().length;
  }
  shipped_below_ = found.empty() ? UINT64_MAX : found.front().offset;
  return found;
}

void FileContent::mark_shipped(const FileRange& shipped) {
  for (FileRange& range : within(shipped)) {
    if (range.location != shipped.location || range.block != shipped.block) continue;
    range.location = RangeLocation::both;
    if (range.block) {
      assign(std::move(range));
    } else {
      clear(range);
    }
  }
}

void FileContent::forget_staged_file() {
  for (FileRange& range : all()) {
    if (range.location == RangeLocation::erased) clear(range);
    if (range.location != RangeLocation::both) continue;
    range.location = RangeLocation::local;
    assign(std::move(range));
  }
  pending_truncation.reset();
  staged_size = 0;
}

void FileContent::evict(Extent extent) {
  for (const FileRange& range : within(extent)) {
    if (range.location == RangeLocation::both) assign({{range.offset, range.length}, RangeLocation::staged});
  }
}

}  // namespace canny
