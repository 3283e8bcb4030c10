// Signs requests with AWS Signature Version 4. libcurl can do that too, but many of its releases sign some
// paths wrongly.
#pragma once

#include <ctime>
#include <map>
#include <string>

#include "txn/base/mutex.hpp"
#include "txn/s3/client/credentials.hpp"
#include "txn/s3/client/http.hpp"

namespace canny::s3 {

using Query = std::map<std::string, std::string>;

// Encodes a query in the form that is both sent and signed.
std::string canonical_query(const Query& query);

// Any thread may use a Signer.
class Signer {
 public:
  Signer(Credentials credentials, std::string region)
      : credentials_(std::move(credentials)), region_(std::move(region)) {}

  [[nodiscard]] const Credentials& credentials() const { return credentials_; }

  // Signs all of the request's headers, which must include `host` and `x-amz-content-sha256`. Sets the
  // headers for the time, the session token and the signature, or replaces those of an earlier call.
  void sign(HttpRequest& request, time_t now) const;

 private:
  [[nodiscard]] std::string key_for_day(const std::string& day) const;

  const Credentials credentials_;
  const std::string region_;
  mutable Mutex mutex_;
  mutable std::string day_ GUARDED_BY(mutex_);
  mutable std::string key_of_day_ GUARDED_BY(mutex_);
};

}  // namespace canny::s3
