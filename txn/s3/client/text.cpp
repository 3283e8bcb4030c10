#include "txn/s3/client/text.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

namespace canny::s3 {
namespace {

bool is_unreserved(char byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || (byte >= '0' && byte <= '9') ||
         byte == '-' || byte == '.' || byte == '_' || byte == '~';
}

std::optional<uint64_t> number_in_base(std::string_view text, int base) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

}  // namespace

std::string percent_encode(std::string_view bytes, Slashes slashes) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string text;
  text.reserve(bytes.size());
  for (const char byte : bytes) {
    const auto value = static_cast<unsigned char>(byte);
    if (is_unreserved(byte) || (byte == '/' && slashes == Slashes::keep))
      text += byte;
    else
      text.append({'%', digits[value / 16], digits[value % 16]});
  }
  return text;
}

std::string percent_decode(std::string_view text) {
  std::string bytes;
  for (size_t index = 0; index < text.size(); ++index) {
    const bool may_be_encoded = text[index] == '%' && index + 2 < text.size();
    if (const auto value = may_be_encoded ? number_in_base(text.substr(index + 1, 2), 16) : std::nullopt) {
      bytes += static_cast<char>(*value);
      index += 2;
    } else {
      bytes += text[index] == '+' ? ' ' : text[index];
    }
  }
  return bytes;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& byte : lower) {
    if (byte >= 'A' && byte <= 'Z') byte += 'a' - 'A';
  }
  return lower;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view white_space = " \t\r\n";
  const size_t first = text.find_first_not_of(white_space);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(white_space) + 1 - first);
}

bool has_control_character(std::string_view text) {
  return std::ranges::any_of(text, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; });
}

std::optional<std::vector<std::string>> split_words(std::string_view text) {
  std::vector<std::string> words;
  bool is_in_word = false;
  char quote = '\0';
  for (size_t index = 0; index < text.size(); ++index) {
    const char byte = text[index];
    if (quote == '\0' && trimmed({&byte, 1}).empty()) {
      is_in_word = false;
      continue;
    }
    if (!std::exchange(is_in_word, true)) words.emplace_back();
    const char next = index + 1 < text.size() ? text[index + 1] : '\0';
    const bool may_escape_next = quote == '"' ? next == '"' || next == '\\' : quote == '\0' && next != '\0';
    if (byte == '\\' && may_escape_next)
      words.back() += text[++index];
    else if (byte == quote)
      quote = '\0';
    else if (quote == '\0' && (byte == '"' || byte == '\''))
      quote = byte;
    else
      words.back() += byte;
  }
  if (quote != '\0') return std::nullopt;
  return words;
}

std::optional<uint64_t> decimal_number(std::string_view text) { return number_in_base(text, 10); }

}  // namespace canny::s3
