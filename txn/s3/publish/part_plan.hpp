// Divides a staged file into the parts of its object.
//
// The server copies a part from a chunk, so that the bytes cross the network only once. But each part has
// only one source, and all but the last must have 5 MiB. So canny itself reads and uploads smaller extents,
// and holes.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "txn/s3/client/bucket.hpp"
#include "txn/s3/staging/staged_tree.hpp"

namespace canny::s3 {

struct Part : Extent {
  DataId source = 0;                      // This is 0 if canny must upload the bytes.
  std::optional<ByteRange> source_range;  // This is empty if the part is the whole source.

  bool operator==(const Part& other) const {
    const auto start = [](const Part& part) { return part.source_range.value_or(ByteRange{}).offset; };
    return offset == other.offset && length == other.length && source == other.source &&
           start(*this) == start(other);
  }
};

// Returns at least one part, and perhaps more than an upload can have. No part is copied from an object that
// `sizes` lacks.
std::vector<Part> plan_parts(std::span<const DataExtent> extents, uint64_t file_size,
                             const ObjectSizes& sizes);

}  // namespace canny::s3
