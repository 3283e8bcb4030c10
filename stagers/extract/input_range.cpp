#include "stagers/extract/input_range.hpp"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <utility>

#include "txn/api/tuning.hpp"

namespace canny {

LibArchive::Source input_range_source(ArchiveInput& input, uint64_t start, uint64_t end,
                                      std::string trailer) {
  struct Cursor {
    std::string trailer;
    int64_t position = 0;
    std::string buffer = std::string(tuning::archive_seeking_read_size, '\0');
  };
  const auto stored = static_cast<int64_t>(end - start);
  const auto size = stored + static_cast<int64_t>(trailer.size());
  const auto cursor = std::make_shared<Cursor>(Cursor{std::move(trailer)});
  const auto next = [&input, start, stored, size, cursor] {
    if (cursor->position >= stored) {
      const auto offset = static_cast<size_t>(cursor->position - stored);
      cursor->position = size;
      return std::string_view(cursor->trailer).substr(offset);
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
