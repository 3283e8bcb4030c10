#include "txn/base/escape.hpp"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <charconv>

namespace canny {
namespace {

bool is_printable(char32_t code) {
  const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  const bool reorders_text = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return !control && !surrogate && !reorders_text && code <= 0x10ffff;
}

// Returns the length in bytes of the UTF-8 character that begins the text, or 0 if that character is invalid
// or not printable.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0) return is_printable(lead) ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;

  char32_t code = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if (std::countl_one(next) != 1) return 0;
    code = code << 6U | (next & 0x3fU);
  }
  // UTF-8 forbids an encoding that is longer than necessary.
  constexpr std::array<char32_t, 5> min_code_for_length{0, 0, 0x80, 0x800, 0x10000};
  return code >= min_code_for_length.at(length) && is_printable(code) ? length : 0;
}

std::string escape_byte(char byte) {
  switch (byte) {
    case '\\': return "\\\\";
    case '\n': return "\\n";
    case '\t': return "\\t";
    default: return fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  }
}

std::string quote(std::string_view opening, std::string_view text, std::string_view apostrophe) {
  std::string quoted(opening);
  for (const char letter : text) quoted += letter == '\'' ? apostrophe : std::string_view(&letter, 1);
  return quoted + "'";
}

}  // namespace

std::string escape(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const size_t length = bytes[0] == '\\' ? 0 : printable_length(bytes);
    if (length > 0) {
      text += bytes.substr(0, length);
      bytes.remove_prefix(length);
    } else {
      text += escape_byte(bytes[0]);
      bytes.remove_prefix(1);
    }
  }
  return text;
}

std::string unescape(std::string_view text) {
  std::string bytes;
  for (size_t at = text.find('\\'); at != std::string_view::npos && at + 1 < text.size();
       at = text.find('\\')) {
    bytes += text.substr(0, at);
    auto byte = static_cast<unsigned char>(text[at + 1]);
    text.remove_prefix(at + 2);
    if (byte == 'n') {
      byte = '\n';
    } else if (byte == 't') {
      byte = '\t';
    } else if (byte == 'x' && text.size() >= 2) {
      std::from_chars(text.begin(), text.begin() + 2, byte, 16);
      text.remove_prefix(2);
    }
    bytes += static_cast<char>(byte);
  }
  return bytes.append(text);
}

std::string shell_quote(std::string_view bytes) {
  constexpr std::string_view plain =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789%+,-./:=@_";
  if (!bytes.empty() && bytes.find_first_not_of(plain) == std::string_view::npos) return std::string(bytes);
  const std::string escaped = escape(bytes);
  return escaped == bytes ? quote("'", bytes, R"('\'')") : quote("$'", escaped, R"(\')");
}

}  // namespace canny
