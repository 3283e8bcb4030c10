// The frame around each record of a manifest or snapshot: a checksum, a length and a type. doc/manifest.md
// gives the bytes.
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
  // A reader that does not know the record's type skips an optional record. Otherwise it refuses the file.
  [[nodiscard]] bool is_optional() const { return type >= 'a' && type <= 'z'; }
};

// Fills in the frame header that was left blank at offset `start`. All bytes after that header are the
// payload.
void finish_frame(std::string& bytes, size_t start, uint8_t type);

// Appends one record whose payload is the encoded value.
template <class T>
void append_frame(std::string& bytes, uint8_t type, const T& value) {
  const size_t start = bytes.size();
  bytes.append(frame_header_size, '\0');
  Encoder(bytes).put(value);
  finish_frame(bytes, start, type);
}

// Returns the frame at the start of the bytes. Returns nothing if the frame is incomplete or its checksum is
// wrong.
std::optional<Frame> read_frame(std::string_view bytes);

// Handles a record of an unknown type. Throws an Error with ErrorKind::bad_data unless the record is
// optional.
void skip_unknown(const Frame& frame);

// Returns the first line of a file of this kind, such as "canny manifest 2".
std::string signature_of(std::string_view kind, unsigned version = format_version);
// Returns the version in the file's first line, or 0 if the file has no such line. Throws an Error with
// ErrorKind::bad_data if this release cannot read that version.
unsigned version_of(std::string_view kind, std::string_view bytes);

}  // namespace canny
