// Packs a list of strings into one string, which fits in an environment variable or a receipt.
#pragma once

#include <string>
#include <vector>

namespace canny::protocol {

// Each item ends in a space. Inside an item, `%_` stands for a space and `%%` for a percent sign. For
// example, {"a b", "5%"} becomes "a%_b 5%% ".
inline std::string encode_list(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) {
    for (const char letter : item) {
      if (letter == ' ' || letter == '%') text += '%';
      text += letter == ' ' ? '_' : letter;
    }
    text += ' ';
  }
  return text;
}

// Reverses encode_list(). Any text after the last space is ignored.
inline std::vector<std::string> decode_list(const std::string& text) {
  std::vector<std::string> items(1);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == ' ') {
      items.emplace_back();
    } else if (text[i] == '%') {
      ++i;
      items.back() += text[i] == '_' ? ' ' : '%';
    } else {
      items.back() += text[i];
    }
  }
  items.pop_back();
  return items;
}

}  // namespace canny::protocol
