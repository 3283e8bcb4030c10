// A URL such as s3://BUCKET/PREFIX does not say which server has the bucket. So a receipt records the
// endpoint, and a command may find that its own settings name another.
#pragma once

#include "cli/report/receipt.hpp"
#include "txn/base/error.hpp"

namespace canny {

// If this returns true, send no request unless the user has named the URL. Even then, a manifest that is
// missing says nothing about the transaction.
bool has_other_endpoint(const Receipt& receipt);

// The usage Error for a transaction that cannot be found for that reason. It names both endpoints.
class OtherEndpoint : public Error {
 public:
  explicit OtherEndpoint(const Receipt& receipt);
};

}  // namespace canny
