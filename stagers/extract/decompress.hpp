#pragma once

#include <functional>
#include <string_view>

#include "stagers/extract/input.hpp"

namespace canny {

// Each call gives the next bytes, valid until the call after it, and none at the end.
using ByteStream = std::function<std::string_view()>;

// The input with any compression undone. Checksums are verified only by reading to the end.
ByteStream decompress(Input& input);

}  // namespace canny
