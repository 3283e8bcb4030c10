// The URL of a target in an object store, `s3://BUCKET/PREFIX`.
#pragma once

#include <string>
#include <string_view>

namespace canny {

// Returns true if the text is meant as such a URL, whether or not it is a valid one.
constexpr bool is_object_url(std::string_view text) {
  return text.starts_with("s3://") || text.starts_with("S3://");
}

// Returns how many bytes at the start are valid UTF-8, which every key must be.
size_t valid_utf8_length(std::string_view bytes);

struct ObjectUrl {
  std::string bucket;
  std::string prefix;  // This has no slash at either end, and is empty for the whole bucket.

  // Ignores slashes at the end and repeated slashes. Throws a usage Error if the bucket's name is invalid, or
  // if the prefix is not UTF-8, is too long, or has a backslash or a component that is `.`, `..` or a hidden
  // name.
  static ObjectUrl parse(std::string_view text);

  // Returns the one spelling that canny uses as the path of the target.
  [[nodiscard]] std::string text() const { return "s3://" + bucket + (prefix.empty() ? "" : "/" + prefix); }
  // Returns the key for a path that is relative to the target.
  [[nodiscard]] std::string key_of(std::string_view path) const {
    return (prefix.empty() ? "" : prefix + '/') + std::string(path);
  }
};

}  // namespace canny
