// Finds the endpoint, the region and the credentials where the AWS tools do. doc/s3-settings.md has the
// order.
#pragma once

#include <string>

#include "txn/s3/client/configuration.hpp"
#include "txn/s3/client/credentials.hpp"
#include "txn/s3/client/endpoint.hpp"

namespace canny::s3 {

// Each source is printable, and says where a value comes from.
struct Settings {
  Endpoint endpoint;
  std::string endpoint_source;
  AddressingStyle addressing_style = AddressingStyle::path;
  std::string region;
  std::string region_source;
  std::string ca_bundle;  // This is the file of the certificates to trust, or empty for libcurl's own.
};

// These two read the files anew at each call. They throw a usage Error that has no secret in it.
Settings read_settings(const Variables& variables);
Credentials read_credentials(const Variables& variables);

}  // namespace canny::s3
