// The certificates that all connections of a client trust.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "txn/base/basics.hpp"
#include "txn/s3/client/curl_library.hpp"

namespace canny::s3 {

// By itself, libcurl would parse the whole file of certificates for each connection, which takes far longer
// than the handshake. So if libcurl uses OpenSSL, this class parses the file once. Any thread may use it.
class TrustStore : Immovable {
 public:
  // An empty `ca_bundle` leaves the choice to libcurl.
  explicit TrustStore(std::string ca_bundle) : ca_bundle_(std::move(ca_bundle)) {}

  // Makes the handle trust only these certificates. This object must outlive the transfer.
  [[nodiscard]] CURLcode apply_to(CURL* easy);

 private:
  void parse_bundle();

  const std::string ca_bundle_;
  std::once_flag is_parsed_;
  std::shared_ptr<X509_STORE> parsed_;  // This is null if libcurl must read the file.
};

}  // namespace canny::s3
