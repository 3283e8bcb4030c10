// Signs a request to a bucket, sends it, and repeats it after a brief failure.
#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "txn/base/error.hpp"
#include "txn/s3/client/credential_cache.hpp"
#include "txn/s3/client/diagnosis.hpp"
#include "txn/s3/client/http_client.hpp"

namespace canny::s3 {

struct Request {
  std::string_view action;  // An error says "cannot ACTION s3://BUCKET/NAME".
  std::string_view name;    // If this is empty, the key is used.
  std::string_view key;     // This is empty for a request to the bucket itself.
  Query query;
  // The sender adds the address, the checksum and the signature.
  HttpRequest http;
  // Unless this is empty, it takes the result out of a successful response. It returns false if the response
  // is not what was asked for, and the request has then failed.
  std::function<bool(HttpResponse&)> accept;
  // If this is true, a missing key or upload is an outcome and not an error.
  bool may_be_missing = false;
};

enum class Outcome { done, missing, condition_failed };

// Any thread may use it.
class RequestSender : Immovable {
 public:
  RequestSender(std::string bucket, const Variables& variables);

  // This is a watched call. It throws the errors that bucket.hpp describes.
  Outcome send(Request request);

  [[nodiscard]] const std::string& bucket() const { return bucket_; }
  [[nodiscard]] std::string describe_settings();
  void add_statistics(Statistics& statistics) const { http_.add_statistics(statistics); }

 private:
  void prepare(Request& request) const;
  [[nodiscard]] HttpResponse exchange(HttpRequest& request, const Signer& signer);
  [[nodiscard]] ServerError find_error(const HttpRequest& request, const HttpResponse& response,
                                       const Signer& signer);
  [[nodiscard]] Diagnosis diagnose(const HttpResponse& response, const ServerError& error,
                                   const Signer& signer) const;
  [[nodiscard]] IoError error_of(const Request& request, Diagnosis diagnosis) const;

  const std::string bucket_;
  const Settings settings_;
  const Endpoint address_;
  CredentialCache credentials_;
  HttpClient http_;
  std::atomic<bool> is_bucket_known_to_exist_ = false;
};

}  // namespace canny::s3
