#include "stagers/extract/window.hpp"

#include <algorithm>
#include <memory>
#include <utility>

namespace canny {

LibArchive::Source window_on(Input& input, uint64_t start, uint64_t end, std::string ending) {
  struct Cursor {
    std::string ending;
    int64_t position = 0;
    std::string buffer = std::string(64 * kib, '\0');
  };
  const auto stored = static_cast<int64_t>(end - start);
  const auto size = stored + static_cast<int64_t>(ending.size());
  const auto cursor = std::make_shared<Cursor>(Cursor{std::move(ending)});
  const auto next = [&input, start, stored, size, cursor] {
    if (cursor->position >= stored) {
      return std::string_view(cursor->ending)
          .substr(static_cast<size_t>(std::exchange(cursor->position, size) - stored));
    }
    const auto wanted = std::min(cursor->buffer.size(), static_cast<size_t>(stored - cursor->position));
    const size_t count = input.read_at(start + static_cast<uint64_t>(cursor->position),
                                       std::span(cursor->buffer).first(wanted));
    cursor->position += static_cast<int64_t>(count);
    return std::string_view(cursor->buffer).substr(0, count);
  };
  const auto seek = [size, cursor](int64_t offset, int whence) {
    const int64_t base = whence == SEEK_CUR ? cursor->position : 0;
    const int64_t origin = whence == SEEK_END ? size : base;
    cursor->position = origin + std::clamp(offset, -origin, size - origin);
    return cursor->position;
  };
  return {next, seek};
}

}  // namespace canny
