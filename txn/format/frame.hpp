// The envelope of a record: a checksum, a length and a type.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "txn/format/codec.hpp"

namespace canny {

constexpr size_t frame_header_size = 17;

struct Frame {
  uint8_t type = 0;
  std::string_view payload;

  [[nodiscard]] size_t size() const { return frame_header_size + payload.size(); }
  // A reader that does not know the type skips the record if this is true, and otherwise refuses the file.
  [[nodiscard]] bool is_optional() const { return type >= 'a' && type <= 'z'; }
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

// Throws an Error with Failure::bad_data, unless the record is optional.
void skip_unknown(const Frame& frame);

// The first line of a file of this kind, such as "canny manifest 2".
std::string signature_of(std::string_view kind, unsigned version = format_version);
// The version that the file's first line names, or 0 if there is no such line. Throws an Error with
// Failure::bad_data if this canny cannot read that version.
unsigned version_of(std::string_view kind, std::string_view bytes);

}  // namespace canny
