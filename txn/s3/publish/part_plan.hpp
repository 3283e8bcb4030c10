// Divides a staged file into the parts of its object.
//
// The server copies a part from a chunk, so that the bytes cross the network only once. But each part has
// only one source, and all but the last must have 5 MiB. So canny itself reads and uploads smaller extents,
// and holes.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "txn/s3/staging/staged_tree.hpp"

namespace canny::s3 {

struct Part : Extent {
  DataId source = 0;  // This is 0 if canny must upload the bytes.
  // This is the offset in the source. It is empty if the part is the whole source.
  std::optional<uint64_t> source_offset;
};

using ObjectSizes = std::map<DataId, uint64_t>;

// Returns at least one part, and perhaps more than an upload can have. `sizes` must have each extent's
// object.
std::vector<Part> plan_parts(std::span<const DataExtent> extents, uint64_t file_size,
                             const ObjectSizes& sizes);

}  // namespace canny::s3
