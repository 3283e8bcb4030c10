// The keys with which requests are signed.
#pragma once

#include <ctime>
#include <optional>
#include <string>

namespace canny::s3 {

struct Credentials {
  std::string key_id;
  std::string secret;
  std::string session_token;
  std::optional<time_t> expiration;
  std::string source;  // This says where they come from. It is the only field that may be printed.

  [[nodiscard]] bool has_same_keys(const Credentials& other) const {
    return key_id == other.key_id && secret == other.secret && session_token == other.session_token;
  }
};

}  // namespace canny::s3
