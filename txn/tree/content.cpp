#include "txn/tree/content.hpp"

#include <algorithm>

namespace canny {
namespace {

bool can_join(const Range& left, const Range& right) {
  return left.end() == right.offset && left.where == right.where && !left.block && !right.block;
}

}  // namespace

Range Range::clipped_to(Extent extent) const {
  const uint64_t start = std::max(offset, extent.offset);
  return {{start, std::min(end(), extent.end()) - start},
          where,
          block,
          block ? block_offset + (start - offset) : 0};
}

Content::Ranges::const_iterator Content::first_ending_after(uint64_t offset) const {
  const auto after = ranges_.upper_bound(offset);
  return after != ranges_.begin() && std::prev(after)->second.end() > offset ? std::prev(after) : after;
}

void Content::split_at(uint64_t offset) {
  const auto after = ranges_.lower_bound(offset);
  if (after == ranges_.begin()) return;
  Range& left = std::prev(after)->second;
  if (left.end() <= offset) return;
  ranges_.emplace_hint(after, offset, left.clipped_to({offset, left.end() - offset}));
  left.length = offset - left.offset;
}

void Content::clear(Extent extent) {
  split_at(extent.offset);
  split_at(extent.end());
  for (auto at = ranges_.lower_bound(extent.offset); at != ranges_.end() && at->first < extent.end();
       at = ranges_.erase(at)) {
    bytes_.at(static_cast<size_t>(at->second.where)) -= at->second.length;
  }
}

void Content::assign(Range range) {
  if (range.length == 0) return;
  clear(range);
  bytes_.at(static_cast<size_t>(range.where)) += range.length;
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

void Content::punch(Extent extent) {
  for (const Range& range : within(extent)) {
    // Local bytes count too: they may be on their way, or lie over older ones that have shipped.
    range.where == Where::original ? clear(range) : assign({{range.offset, range.length}, Where::erased});
  }
}

void Content::truncate(uint64_t size) {
  clear({size, UINT64_MAX - size});
  if (size < staged_size) cut = std::min(size, cut.value_or(size));
}

std::vector<Range> Content::within(Extent extent) const {
  std::vector<Range> found;
  if (extent.length == 0) return found;
  for (auto at = first_ending_after(extent.offset); at != ranges_.end() && at->first < extent.end(); ++at) {
    found.push_back(at->second.clipped_to(extent));
  }
  return found;
}

std::optional<Range> Content::next_data(uint64_t offset) const {
  for (auto at = first_ending_after(offset); at != ranges_.end(); ++at) {
    if (at->second.where != Where::erased) return at->second.clipped_to({offset, UINT64_MAX - offset});
  }
  return std::nullopt;
}

uint64_t Content::data_bytes() const {
  return bytes(Where::original) + bytes(Where::local) + bytes(Where::both) + bytes(Where::staged);
}

std::vector<Range> Content::unshipped(uint64_t most_bytes) {
  std::vector<Range> found;
  for (auto at = first_ending_after(shipped_below_); at != ranges_.end() && most_bytes > 0; ++at) {
    const Range& range = at->second;
    if (!range.is_unshipped()) continue;
    found.push_back(range.block ? range.clipped_to({range.offset, std::min(range.length, most_bytes)})
                                : range);
    if (range.block) most_bytes -= found.back().length;
  }
  shipped_below_ = found.empty() ? UINT64_MAX : found.front().offset;
  return found;
}

void Content::mark_shipped(const Range& shipped) {
  for (Range& range : within(shipped)) {
    if (range.where != shipped.where || range.block != shipped.block) continue;
    range.where = Where::both;
    range.block ? assign(std::move(range)) : clear(range);
  }
}

void Content::forget_staged_file() {
  for (Range& range : all()) {
    if (range.where == Where::erased) clear(range);
    if (range.where != Where::both) continue;
    range.where = Where::local;
    assign(std::move(range));
  }
  cut.reset();
  staged_size = 0;
}

void Content::evict(Extent extent) {
  for (const Range& range : within(extent)) {
    if (range.where == Where::both) assign({{range.offset, range.length}, Where::staged});
  }
}

}  // namespace canny
