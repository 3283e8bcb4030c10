// Detects and undoes the compression around a tar or cpio archive.
#pragma once

#include <functional>
#include <string_view>

#include "stagers/extract/archive_input.hpp"

namespace canny {

// Each call returns the next bytes, which stay valid until the following call. An empty result means the end.
using ByteStream = std::function<std::string_view()>;

// Returns the decompressed bytes of the input, which may also be uncompressed. The caller must read the
// stream to its end, or the last checksum is not verified.
ByteStream decompress(ArchiveInput& input);

}  // namespace canny
