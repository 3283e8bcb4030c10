#include "txn/format/frame.hpp"

#include <endian.h>
#include <fmt/core.h>
#include <xxhash.h>

#include <charconv>
#include <cstring>

#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

constexpr size_t length_offset = 8;
constexpr size_t type_offset = 16;

void store_little_endian(uint64_t number, char* where) {
  number = htole64(number);
  std::memcpy(where, &number, sizeof number);
}

uint64_t load_little_endian(const char* where) {
  uint64_t number = 0;
  std::memcpy(&number, where, sizeof number);
  return le64toh(number);
}

constexpr const char* upgrade_hint = "use the canny that wrote it, or a later one";

void require_readable(unsigned version) {
  if (version <= format_version) return;
  throw Error(ErrorKind::bad_data,
              fmt::format("it has version {}, and this canny reads up to {}", version, format_version),
              upgrade_hint);
}

uint64_t checksum_of(std::string_view frame) {
  return XXH64(frame.data() + length_offset, frame.size() - length_offset, 0);
}

}  // namespace

void finish_frame(std::string& bytes, size_t start, uint8_t type) {
  store_little_endian(bytes.size() - start - frame_header_size, &bytes[start + length_offset]);
  bytes[start + type_offset] = static_cast<char>(type);
  store_little_endian(checksum_of(std::string_view(bytes).substr(start)), &bytes[start]);
}

std::optional<Frame> read_frame(std::string_view bytes) {
  if (bytes.size() < frame_header_size) return std::nullopt;
  const uint64_t length = load_little_endian(&bytes[length_offset]);
  if (length > bytes.size() - frame_header_size) return std::nullopt;
  const Frame frame{static_cast<uint8_t>(bytes[type_offset]), bytes.substr(frame_header_size, length)};
  if (load_little_endian(bytes.data()) != checksum_of(bytes.substr(0, frame.size()))) return std::nullopt;
  return frame;
}

void skip_unknown(const Frame& frame) {
  if (frame.is_optional()) return;
  throw Error(ErrorKind::bad_data,
              fmt::format("it has a record of type '{}', which this canny does not know",
                          escape(std::string(1, static_cast<char>(frame.type)))),
              upgrade_hint);
}

std::string signature_of(std::string_view kind, unsigned version) {
  return fmt::format("canny {} {}\n", kind, version);
}

unsigned version_of(std::string_view kind, std::string_view bytes) {
  const std::string start = fmt::format("canny {} ", kind);
  unsigned version = 0;
  if (bytes.starts_with(start)) std::from_chars(bytes.begin() + start.size(), bytes.end(), version);
  require_readable(version);
  return bytes.starts_with(signature_of(kind, version)) ? version : 0;
}

}  // namespace canny
