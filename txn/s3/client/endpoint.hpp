// The address of an S3 server, and of a bucket on it.
#pragma once

#include <string>
#include <string_view>

namespace canny::s3 {

// Says whether a bucket's name goes into the path or into the host's name.
enum class AddressingStyle { path, virtual_host };

struct Endpoint {
  std::string scheme;
  std::string host;  // This includes the port, unless that is the scheme's default.
  std::string path;  // This is encoded, and has no slash at its end.

  // Throws a usage Error that names `source`. It never quotes the URL, which might contain a password.
  static Endpoint parse(std::string_view url, std::string_view source);
  static Endpoint of_aws(std::string_view region);

  // Returns the address to which a slash and a key are appended.
  [[nodiscard]] Endpoint of_bucket(std::string_view bucket, AddressingStyle style) const;
  [[nodiscard]] std::string origin() const { return scheme + "://" + host; }
  [[nodiscard]] std::string text() const { return origin() + path; }
};

}  // namespace canny::s3
