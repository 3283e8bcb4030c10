// The hashes that requests carry. Any thread may call these functions.
#pragma once

#include <string>
#include <string_view>

namespace canny::s3 {

// These two return 32 bytes.
std::string sha256_of(std::string_view bytes);
std::string hmac_sha256(std::string_view key, std::string_view bytes);

// Returns the value of the header Content-MD5.
std::string content_md5(std::string_view bytes);

std::string lower_hex(std::string_view bytes);

}  // namespace canny::s3
