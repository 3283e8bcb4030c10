// An HTTP request and its response, as plain data.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

namespace canny::s3 {

// The names are in lower case.
using Headers = std::map<std::string, std::string, std::less<>>;

struct HttpRequest {
  std::string method;
  std::string origin;  // This is `SCHEME://HOST[:PORT]`.
  std::string path;    // The path and the query are encoded as a signature requires.
  std::string query;
  Headers headers;
  std::string_view body;
  // Unless this is empty, it takes the body of a successful response. What does not fit is dropped.
  std::span<char> destination;

  bool may_be_hedged = false;     // It does no harm if the server gets it twice at the same time.
  bool is_copy = false;           // The server may work on it for minutes, and be silent meanwhile.
  bool is_sent_once = false;      // It is never repeated, not even if an idle connection was found closed.
  bool expects_continue = false;  // The body waits until the server has accepted the headers.
};

// Says why no complete response has arrived.
enum class NetworkFailure {
  none,
  unknown_host,
  no_connection,
  untrusted_certificate,
  no_tls,
  silence,
  broken
};

struct HttpResponse {
  NetworkFailure failure = NetworkFailure::none;
  std::string failure_detail;  // This is printable.

  int status = 0;
  Headers headers;
  std::string body;
  uint64_t body_size = 0;  // This also counts the bytes that went to the request's destination.

  [[nodiscard]] bool has_success_status() const { return status / 100 == 2; }
  // Returns an empty string if there is no such header.
  [[nodiscard]] std::string header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string() : found->second;
  }
};

}  // namespace canny::s3
