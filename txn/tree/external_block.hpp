// Blocks whose bytes stay in some other file until they ship.
#pragma once

#include "txn/scratch/block.hpp"
#include "txn/storage/handle.hpp"
#include "txn/tree/file_content.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

// The data of a file outside the transaction, at its own offsets. Once all of it has been read, the file is
// opened again to see that it has not changed. No failure is an IoError, since trying again would not help.
std::vector<FileRange> external_ranges(SourceFile source);

// The data within an extent of an open file on the target, which must not change.
std::vector<FileRange> external_ranges(const std::shared_ptr<const File>& file, Extent extent);
// The same for an extent that is known to have no holes.
FileRange external_range(const std::shared_ptr<const File>& file, Extent extent);

}  // namespace canny
