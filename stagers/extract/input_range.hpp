// Lets libarchive read and seek in a range of an archive, as the zip and 7z formats require.
#pragma once

#include <cstdint>
#include <string>

#include "stagers/extract/archive_input.hpp"
#include "stagers/extract/libarchive.hpp"

namespace canny {

// Returns a source that presents the bytes from `start` to `end` of a seekable input, followed by `trailer`,
// as one file.
LibArchive::Source input_range_source(ArchiveInput& input, uint64_t start, uint64_t end,
                                      std::string trailer = {});

}  // namespace canny
