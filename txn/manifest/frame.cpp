#include "txn/manifest/frame.hpp"

#include <endian.h>
#include <xxhash.h>

#include <cstring>

namespace canny {
namespace {

constexpr size_t length_at = 8;
constexpr size_t type_at = 16;

void store(uint64_t number, char* where) {
  number = htole64(number);
  std::memcpy(where, &number, sizeof number);
}

uint64_t load(const char* where) {
  uint64_t number = 0;
  std::memcpy(&number, where, sizeof number);
  return le64toh(number);
}

uint64_t checksum_of(std::string_view frame) {
  return XXH64(frame.data() + length_at, frame.size() - length_at, 0);
}

}  // namespace

void close_frame(std::string& bytes, size_t start, uint8_t type) {
  store(bytes.size() - start - frame_header_size, &bytes[start + length_at]);
  bytes[start + type_at] = static_cast<char>(type);
  store(checksum_of(std::string_view(bytes).substr(start)), &bytes[start]);
}

std::optional<Frame> read_frame(std::string_view bytes) {
  if (bytes.size() < frame_header_size) return std::nullopt;
  const uint64_t length = load(&bytes[length_at]);
  if (length > bytes.size() - frame_header_size) return std::nullopt;
  const Frame frame{static_cast<uint8_t>(bytes[type_at]), bytes.substr(frame_header_size, length)};
  if (load(bytes.data()) != checksum_of(bytes.substr(0, frame.size()))) return std::nullopt;
  return frame;
}

}  // namespace canny
