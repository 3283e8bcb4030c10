// An external block is one whose bytes stay in another file until they ship, so they take no space in
// scratch.
#pragma once

#include "txn/exec/open_target.hpp"
#include "txn/scratch/block.hpp"
#include "txn/storage/handle.hpp"
#include "txn/tree/file_content.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

// Returns the data ranges of a file outside the transaction. After the last byte has been read, the file is
// opened again to check that it has not changed. A failed read throws Error and not IoError, so the shipper
// does not retry it. The target learns how long the reads take, and must outlive them.
std::vector<FileRange> external_ranges(SourceFile source, OpenTarget& target);

// Returns the data ranges within an extent of an open file on the target. The file must not change.
std::vector<FileRange> external_ranges(const std::shared_ptr<const File>& file, Extent extent);
// Returns one range for an extent that is known to have no holes.
FileRange external_range(const std::shared_ptr<const File>& file, Extent extent);

}  // namespace canny
