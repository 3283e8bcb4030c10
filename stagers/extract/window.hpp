#pragma once

#include <string>

#include "stagers/extract/input.hpp"
#include "stagers/extract/libarchive.hpp"

namespace canny {

// Shows libarchive a part of a seekable input, and then `ending`, as if they were one file.
LibArchive::Source window_on(Input& input, uint64_t start, uint64_t end, std::string ending = {});

}  // namespace canny
