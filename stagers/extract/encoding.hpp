// Converts the names in an archive from their stored character encoding to UTF-8.
#pragma once

#include <iconv.h>

#include <optional>
#include <string>
#include <string_view>

#include "txn/base/basics.hpp"

namespace canny {

// Owns an iconv converter from one encoding to UTF-8. Only one thread may use it at a time.
class Encoding : Immovable {
 public:
  // Throws a usage Error if iconv does not know the name.
  explicit Encoding(std::string name);
  ~Encoding() { ::iconv_close(converter_); }

  [[nodiscard]] const std::string& name() const { return name_; }
  // Returns the text in UTF-8, or nullopt if the bytes are not valid in this encoding.
  [[nodiscard]] std::optional<std::string> decode(std::string bytes) const;

 private:
  std::string name_;
  iconv_t converter_;
};

bool is_ascii(std::string_view bytes);
bool is_utf8(const std::string& bytes);

}  // namespace canny
