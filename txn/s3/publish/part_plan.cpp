#include "txn/s3/publish/part_plan.hpp"

#include <algorithm>

#include "txn/api/tuning.hpp"

namespace canny::s3 {
namespace {

void add_uploaded_parts(uint64_t start, uint64_t end, std::vector<Part>& parts) {
  for (uint64_t left = std::max<uint64_t>((end - start) / tuning::uploaded_part_size, 1); start < end;
       --left) {
    parts.push_back({{start, (end - start) / left}});
    start = parts.back().end();
  }
}

}  // namespace

std::vector<Part> plan_parts(std::span<const DataExtent> extents, uint64_t file_size,
                             const ObjectSizes& sizes) {
  std::vector<Part> parts;
  uint64_t planned = 0;
  for (const DataExtent& extent : extents) {
    // Bytes before the extent that need an upload take as much of it as they need to fill a part.
    const uint64_t start =
        planned == extent.offset ? planned : std::max(extent.offset, planned + min_part_size);
    if (start >= extent.end() || !sizes.contains(extent.object)) continue;
    const DataExtent rest = extent.clipped_to({start, extent.end() - start});
    const uint64_t source_size = sizes.at(rest.object);
    const bool is_whole = rest.length == source_size;
    const bool is_large_enough =
        rest.length >= (rest.end() == file_size ? tuning::min_unbundled_write : min_part_size);
    // AWS copies a range only from a source that is larger than the smallest part.
    if (!is_large_enough || (!is_whole && source_size <= min_part_size)) continue;
    add_uploaded_parts(planned, start, parts);
    parts.push_back({rest, rest.object,
                     is_whole ? std::nullopt : std::optional(ByteRange{rest.object_offset, rest.length})});
    planned = rest.end();
  }
  add_uploaded_parts(planned, file_size, parts);
  if (parts.empty()) parts.emplace_back();
  return parts;
}

}  // namespace canny::s3
