#include "txn/s3/configured_endpoint.hpp"

#include "txn/base/error.hpp"
#include "txn/s3/client/settings.hpp"

namespace canny {

const std::string& configured_endpoint() {
  static const std::string endpoint = [] {
    try {
      return s3::read_settings(s3::aws_variables()).endpoint.text();
    } catch (const Error&) {
      return std::string();
    }
  }();
  return endpoint;
}

}  // namespace canny
