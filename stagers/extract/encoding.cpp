#include "stagers/extract/encoding.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"

namespace canny {

Encoding::Encoding(std::string name)
    : name_(std::move(name)), converter_(::iconv_open("UTF-8", name_.c_str())) {
  if (std::bit_cast<intptr_t>(converter_) == -1) {
    throw Error(ErrorKind::usage, fmt::format("unknown encoding {}", escape(name_)),
                "iconv --list names them all");
  }
}

std::optional<std::string> Encoding::decode(std::string bytes) const {
  constexpr size_t max_growth = 12;  // In TSCII, one byte can stand for four characters of three bytes each.
  std::string text(bytes.size() * max_growth, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  ::iconv(converter_, nullptr, nullptr, nullptr, nullptr);
  if (::iconv(converter_, &in, &in_left, &out, &out_left) == SIZE_MAX) return std::nullopt;
  // This call flushes the converter. Some converters hold back a letter in case an accent follows.
  if (::iconv(converter_, nullptr, nullptr, &out, &out_left) == SIZE_MAX) return std::nullopt;
  text.resize(text.size() - out_left);
  return text;
}

bool is_ascii(std::string_view bytes) {
  return std::all_of(bytes.begin(), bytes.end(), [](unsigned char byte) { return byte < 0x80; });
}

bool is_utf8(const std::string& bytes) {
  thread_local const Encoding utf8("UTF-8");
  return is_ascii(bytes) || utf8.decode(bytes).has_value();
}

}  // namespace canny
