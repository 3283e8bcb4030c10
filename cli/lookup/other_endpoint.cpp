#include "cli/lookup/other_endpoint.hpp"

#include <fmt/core.h>

#include "txn/base/escape.hpp"
#include "txn/s3/configured_endpoint.hpp"

namespace canny {

bool has_other_endpoint(const Receipt& receipt) {
  return !receipt.endpoint.empty() && !configured_endpoint().empty() &&
         receipt.endpoint != configured_endpoint();
}

OtherEndpoint::OtherEndpoint(const Receipt& receipt)
    : Error(ErrorKind::usage,
            fmt::format("{} used the endpoint {}, but the settings here name {}", receipt.id,
                        escape(receipt.endpoint), configured_endpoint()),
            fmt::format("set AWS_PROFILE or AWS_ENDPOINT_URL as it was then; if both are the same server, "
                        "name the target with -t {}",
                        shell_quote(receipt.target.native()))) {}

}  // namespace canny
