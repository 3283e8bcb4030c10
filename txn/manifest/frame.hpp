// The envelope of a record: a checksum, a length and a type.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "txn/manifest/codec.hpp"

namespace canny {

constexpr size_t frame_header_size = 17;

struct Frame {
  uint8_t type = 0;
  std::string_view payload;

  [[nodiscard]] size_t size() const { return frame_header_size + payload.size(); }
};

// Fills in the header that was left blank at `start`. The payload is all that follows it.
void close_frame(std::string& bytes, size_t start, uint8_t type);

template <class T>
void append_frame(std::string& bytes, uint8_t type, const T& value) {
  const size_t start = bytes.size();
  bytes.append(frame_header_size, '\0');
  Encoder(bytes).put(value);
  close_frame(bytes, start, type);
}

// The frame at the start of the bytes, if it is whole and its checksum is right.
std::optional<Frame> read_frame(std::string_view bytes);

}  // namespace canny
