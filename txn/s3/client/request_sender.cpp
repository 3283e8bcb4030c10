#include "txn/s3/client/request_sender.hpp"

#include <algorithm>

#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"
#include "txn/s3/client/digests.hpp"
#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

// All buckets of a process have the same endpoint.
std::atomic<Contact>& contact_with_server() {
  static std::atomic<Contact> contact = Contact::none_yet;
  return contact;
}

bool is_successful(const HttpResponse& response) {
  return response.failure == NetworkFailure::none && response.has_success_status();
}

bool is_conditional(const HttpRequest& request) {
  return request.headers.contains("if-match") || request.headers.contains("if-none-match");
}

// Of two copies of a conditional write, one fails, which the caller cannot tell from a lost reply and so
// allows for. A state change is rare, and is not worth that doubt.
bool may_be_hedged(const HttpRequest& request) {
  if (request.method == "PUT") return !request.is_copy && !request.headers.contains("if-match");
  return request.method == "GET" || request.method == "HEAD";
}

bool is_worth_repeating(const IoError& error, const HttpResponse& response, const ServerError& refusal,
                        Duration time_spent) {
  if (response.failure == NetworkFailure::silence || refuses_parts(refusal.code)) return false;
  // The first connection of a process also gets more tries, as long as they fail quickly.
  return is_transient(error) || (error.code() == ECONNREFUSED && time_spent < tuning::s3_max_retry_delay);
}

// A server that refuses a large request resets the connection, and that may destroy its response. The next
// try can read the response before it sends the body.
bool may_have_lost_refusal(const HttpRequest& request, const HttpResponse& response) {
  return response.failure == NetworkFailure::broken && request.body.size() > tuning::s3_buffer_size;
}

// AWS answers If-Match on a missing key with a 404.
bool has_condition_failed(const HttpRequest& request, const HttpResponse& response,
                          const ServerError& error) {
  if (!is_conditional(request)) return false;
  if (response.status == 412 || error.code == "PreconditionFailed") return true;
  return request.headers.contains("if-match") && error.code == "NoSuchKey";
}

// After a conflict, the parts of an upload are lost, and completing it again cannot succeed.
bool is_conflict_of_upload(const Request& request, const HttpResponse& response, const ServerError& error) {
  if (request.http.method != "POST" || !request.query.contains("uploadId")) return false;
  return error.code == "ConditionalRequestConflict" || (response.status == 409 && error.code.empty());
}

}  // namespace

RequestSender::RequestSender(std::string bucket, const Variables& variables)
    : bucket_(std::move(bucket)),
      settings_(read_settings(variables)),
      address_(settings_.endpoint.of_bucket(bucket_, settings_.addressing_style)),
      credentials_([variables] { return read_credentials(variables); }, settings_.region),
      http_(settings_.ca_bundle) {}

std::string RequestSender::describe_settings() {
  return fmt::format("endpoint {} from {}, region {} from {}, credentials from {}", settings_.endpoint.text(),
                     settings_.endpoint_source, settings_.region, settings_.region_source,
                     credentials_.signer()->credentials().source);
}

void RequestSender::prepare(Request& request) const {
  HttpRequest& http = request.http;
  for (const auto& [name, value] : http.headers) {
    if (has_control_character(name) || has_control_character(value))
      throw error_of(request, {EINVAL, "its metadata has a control character"});
  }
  http.origin = address_.origin();
  http.path = address_.path;
  if (!request.key.empty() || http.path.empty())
    http.path += '/' + percent_encode(request.key, Slashes::keep);
  http.query = canonical_query(request.query);
  http.headers["host"] = address_.host;
  if (!http.is_copy && (http.method == "PUT" || !http.body.empty()))
    http.headers["content-md5"] = content_md5(http.body);
  // The signature covers Content-MD5, which protects the body. So a second hash of the body is not needed.
  http.headers["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD";
  http.may_be_hedged = may_be_hedged(http);
}

HttpResponse RequestSender::exchange(HttpRequest& request, const Signer& signer) {
  const Clock::time_point start = Clock::now();
  signer.sign(request, ::time(nullptr));
  HttpResponse response = http_.exchange(request);
  log::trace("{} {}{}{}: {} after {} ms", request.method, request.path, request.query.empty() ? "" : "?",
             request.query, response.status, since(start) / std::chrono::milliseconds(1));
  if (response.status != 0) contact_with_server() = Contact::established;
  if (response.has_success_status()) is_bucket_known_to_exist_ = true;
  return response;
}

ServerError RequestSender::find_error(const HttpRequest& request, const HttpResponse& response,
                                      const Signer& signer) {
  // The body of a successful GET may be an object, which says nothing about this request.
  if (request.method == "GET" && response.has_success_status()) return {};
  if (std::optional<ServerError> error = parse_error(response.body)) return *error;
  if (request.method != "HEAD") return parse_deletion_error(response.body).value_or(ServerError{});

  // The response to HEAD has no body. The same request as a GET is refused for the same reason, and says
  // which.
  if (response.failure != NetworkFailure::none || response.status < 300 || response.status >= 500) return {};
  if (response.status == 404 && is_bucket_known_to_exist_) return {.code = "NoSuchKey"};
  HttpRequest get = request;
  get.method = "GET";
  get.headers["range"] = "bytes=0-0";
  const HttpResponse refusal = exchange(get, signer);
  return refusal.status == response.status ? parse_error(refusal.body).value_or(ServerError{})
                                           : ServerError{};
}

Diagnosis RequestSender::diagnose(const HttpResponse& response, const ServerError& error,
                                  const Signer& signer) const {
  // A server may refuse a request, and close the connection while the body is still being sent.
  if (response.failure != NetworkFailure::none && error.code.empty())
    return diagnose_network_failure(response, settings_, contact_with_server());
  if (response.has_success_status() && error.code.empty())
    return {EIO, "the server's reply is incomplete, or is not that of an S3 server"};
  return diagnose_refusal(response, error, settings_, signer.credentials(), ::time(nullptr));
}

IoError RequestSender::error_of(const Request& request, Diagnosis diagnosis) const {
  if (const std::string problem = credentials_.renewal_error(); diagnosis.code == EACCES && !problem.empty())
    diagnosis.reason += "; the credentials could not be renewed: " + problem;
  const std::string_view name = request.name.empty() ? request.key : request.name;
  return {diagnosis.code, request.action, fmt::format("s3://{}{}{}", bucket_, name.empty() ? "" : "/", name),
          std::move(diagnosis.reason), std::move(diagnosis.hint)};
}

Outcome RequestSender::send(Request request) {
  before_blocking();
  const activity::WatchedCall watched;
  prepare(request);
  HttpRequest& http = request.http;
  const Clock::time_point start = Clock::now();
  Backoff backoff(tuning::s3_first_retry_delay, tuning::s3_max_retry_delay);
  for (int tries = 1;; ++tries) {
    const std::shared_ptr<const Signer> signer = credentials_.signer();
    HttpResponse response = exchange(http, *signer);
    if (is_successful(response) && (!request.accept || request.accept(response))) return Outcome::done;

    const ServerError error = find_error(http, response, *signer);
    if (has_condition_failed(http, response, error)) return Outcome::condition_failed;
    if (is_conflict_of_upload(request, response, error))
      throw error_of(request, {EAGAIN, "another request has changed the key at the same time"});
    const Diagnosis diagnosis = diagnose(response, error, *signer);
    if (diagnosis.code == ENOENT && request.may_be_missing) return Outcome::missing;

    const IoError failure = error_of(request, diagnosis);
    if (tries == tuning::s3_max_tries) throw IoError(failure);
    if (diagnosis.code == EACCES && response.status != 0) {
      if (credentials_.renew_after_refusal(*signer)) continue;
      throw error_of(request, diagnosis);
    }
    if (http.is_sent_once || !is_worth_repeating(failure, response, error, since(start)))
      throw IoError(failure);
    log::debug("{}; trying again", failure.what());
    if (may_have_lost_refusal(http, response)) http.expects_continue = true;
    backoff.sleep();
  }
}

}  // namespace canny::s3
