#pragma once

#include <iconv.h>

#include <optional>
#include <string>
#include <string_view>

#include "txn/base/basics.hpp"

namespace canny {

// Converts names to UTF-8.
class Encoding : Immovable {
 public:
  // Throws a usage Error if iconv does not know the name.
  explicit Encoding(std::string name);
  ~Encoding() { ::iconv_close(converter_); }

  [[nodiscard]] const std::string& name() const { return name_; }
  // Nothing if the bytes are not text in this encoding.
  [[nodiscard]] std::optional<std::string> decode(std::string bytes) const;

 private:
  std::string name_;
  iconv_t converter_;
};

bool is_ascii(std::string_view bytes);
bool is_utf8(const std::string& bytes);

}  // namespace canny
