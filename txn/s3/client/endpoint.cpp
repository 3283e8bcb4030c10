#include "txn/s3/client/endpoint.hpp"

#include <fmt/core.h>

#include "txn/base/error.hpp"
#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

bool consists_of(std::string_view text, std::string_view characters) {
  return !text.empty() && text.find_first_not_of(characters) == std::string_view::npos;
}

bool is_host_name(std::string_view name) {
  if (name.starts_with('[') && name.ends_with(']'))
    return consists_of(name.substr(1, name.size() - 2), "0123456789abcdef:.");
  return consists_of(name, "abcdefghijklmnopqrstuvwxyz0123456789-._");
}

bool is_numeric_host(std::string_view host) {
  return host.starts_with('[') || consists_of(host, "0123456789.:");
}

// A certificate for `*.HOST` does not cover a bucket with a dot in its name.
bool fits_in_host_name(std::string_view bucket, std::string_view scheme) {
  if (scheme == "https" && bucket.find('.') != std::string_view::npos) return false;
  return bucket.size() <= 63 && consists_of(bucket, "abcdefghijklmnopqrstuvwxyz0123456789-.");
}

}  // namespace

Endpoint Endpoint::parse(std::string_view url, std::string_view source) {
  const auto invalid = [&](std::string_view problem) {
    return Error(ErrorKind::usage, fmt::format("the endpoint in {} {}", source, problem),
                 "an endpoint looks like https://s3.example.org or http://HOST:9000");
  };
  const size_t scheme_end = url.find("://");
  Endpoint endpoint{.scheme = lower_case(url.substr(0, scheme_end))};
  if (scheme_end == std::string_view::npos || (endpoint.scheme != "http" && endpoint.scheme != "https"))
    throw invalid("does not begin with https:// or http://");
  url.remove_prefix(scheme_end + 3);
  if (url.find('@') != std::string_view::npos)
    throw invalid("has a user's name or a password, which S3 does not use");
  while (url.ends_with('/')) url.remove_suffix(1);

  const std::string authority = lower_case(url.substr(0, url.find('/')));
  const size_t colon = authority.ends_with(']') ? std::string::npos : authority.rfind(':');
  endpoint.host = authority.substr(0, colon);
  if (!is_host_name(endpoint.host)) throw invalid("has no valid name of a host");
  if (colon != std::string::npos) {
    const uint64_t port = decimal_number(authority.substr(colon + 1)).value_or(0);
    if (port == 0 || port > 65535) throw invalid("has an invalid port");
    if (port != (endpoint.scheme == "https" ? 443 : 80)) endpoint.host += fmt::format(":{}", port);
  }

  endpoint.path = url.substr(authority.size());
  if (percent_encode(endpoint.path, Slashes::keep) != endpoint.path)
    throw invalid("has a query or an invalid path");
  return endpoint;
}

Endpoint Endpoint::of_aws(std::string_view region) {
  return {"https", fmt::format("s3.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "")};
}

Endpoint Endpoint::of_bucket(std::string_view bucket, AddressingStyle style) const {
  if (style == AddressingStyle::virtual_host && !is_numeric_host(host) && fits_in_host_name(bucket, scheme))
    return {scheme, fmt::format("{}.{}", bucket, host), path};
  return {scheme, host, path + '/' + percent_encode(bucket, Slashes::encode)};
}

}  // namespace canny::s3
