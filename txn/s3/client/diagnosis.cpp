#include "txn/s3/client/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <iomanip>
#include <sstream>

#include "txn/base/escape.hpp"
#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

// Servers refuse a signature whose time is further than this from theirs.
constexpr time_t max_clock_skew_seconds = 15 * 60;
constexpr size_t max_quoted_size = 300;

bool is_one_of(std::string_view code, std::initializer_list<std::string_view> codes) {
  return std::ranges::find(codes, code) != codes.end();
}

// A server may repeat parts of the request. The key id is hidden too, since users swap it with the secret.
std::string quote_server(std::string text, const Credentials& credentials) {
  constexpr std::string_view mask = "***";
  for (const std::string* secret : {&credentials.session_token, &credentials.secret, &credentials.key_id}) {
    if (secret->empty()) continue;
    for (const std::string& form : {*secret, percent_encode(*secret, Slashes::encode)}) {
      for (size_t at = text.find(form); at != std::string::npos; at = text.find(form, at + mask.size()))
        text.replace(at, form.size(), mask);
    }
  }
  return escape(trimmed(text).substr(0, max_quoted_size));
}

// Returns by how many seconds this machine's clock is ahead of the server's, or 0 if that is not known.
time_t clock_skew(const HttpResponse& response, time_t now) {
  std::istringstream date(response.header("date"));
  date.imbue(std::locale::classic());
  tm parts{};
  date >> std::get_time(&parts, "%a, %d %b %Y %H:%M:%S");
  return date.fail() ? 0 : now - ::timegm(&parts);
}

Diagnosis diagnose_clock(time_t skew) {
  const std::string amount = std::abs(skew) < 60 ? "too far from"
                                                 : fmt::format("{} minutes {}", (std::abs(skew) + 30) / 60,
                                                               skew > 0 ? "ahead of" : "behind");
  return {EACCES, fmt::format("this machine's clock is {} the server's", amount),
          "S3 allows a difference of 15 minutes; ask an administrator to set the clock that is wrong"};
}

// Returns the bucket's region if the response names it, or an empty string.
std::string region_in(const HttpResponse& response, const ServerError& error) {
  if (std::string region = response.header("x-amz-bucket-region"); !region.empty()) return region;
  if (!error.region.empty()) return error.region;
  constexpr std::string_view lead = "expecting '";
  const size_t found = error.message.find(lead);
  if (found == std::string::npos) return {};
  const size_t start = found + lead.size();
  return error.message.substr(start, error.message.find('\'', start) - start);
}

// A commit may leave out an object that is refused in this way, so no doubtful code belongs here.
bool refuses_key_or_object(int status, std::string_view code) {
  if (code.empty()) return status == 413 || status == 414;
  return is_one_of(code,
                   {"KeyTooLongError", "KeyTooLong", "InvalidObjectName", "InvalidURI", "EntityTooLarge",
                    "XMinioInvalidObjectName", "XMinioInvalidResourceName", "XMinioParentIsObject",
                    "XMinioObjectExistsAsDirectory", "ExistingObjectIsDirectory", "ExistingObjectIsFile"});
}

int code_of_refusal(int status, std::string_view code) {
  if (is_one_of(code, {"NoSuchKey", "NoSuchUpload"})) return ENOENT;
  if (code.find("Throttl") != std::string_view::npos || refuses_parts(code)) return EAGAIN;
  if (code.find("Quota") != std::string_view::npos) return EDQUOT;
  if (status == 507 || is_one_of(code, {"XMinioStorageFull", "InsufficientCapacity"})) return ENOSPC;
  if (status == 401 || status == 403 || code == "AccessDenied") return EACCES;
  if (status == 416) return ENODATA;
  if (status == 501 || status == 405) return EOPNOTSUPP;
  if (status == 503 || status == 429 ||
      is_one_of(code, {"SlowDown", "OperationAborted", "ConditionalRequestConflict"}))
    return EAGAIN;
  // The checksum was right when it was computed, so the bytes were damaged on their way.
  if (status == 408 || is_one_of(code, {"RequestTimeout", "IncompleteBody", "BadDigest"})) return EIO;
  if (refuses_key_or_object(status, code)) return EINVAL;
  // A 404 without a code may come from a proxy whose server is down, and says nothing about the key.
  return status / 100 == 4 && !code.empty() ? EPROTO : EIO;
}

std::string endpoint_hint(const Settings& settings) {
  return fmt::format("check the endpoint, which comes from {}", settings.endpoint_source);
}

// Recognises the refusals that the settings or the clock cause. The result's code is 0 for any other.
Diagnosis diagnose_settings(const HttpResponse& response, const ServerError& error, const Settings& settings,
                            const Credentials& credentials, time_t now) {
  const std::string& code = error.code;
  const std::string keys_hint = fmt::format("check the credentials, which come from {}", credentials.source);
  const std::string region = quote_server(region_in(response, error), credentials);
  const bool may_be_about_region =
      response.status / 100 == 3 || is_one_of(code, {"AuthorizationHeaderMalformed", "InvalidRegion",
                                                     "IllegalLocationConstraintException"});
  if (may_be_about_region && !region.empty() && region != settings.region) {
    return {EACCES, fmt::format("the bucket is in the region {}, not {}", region, settings.region),
            fmt::format("set AWS_REGION={}; the region now comes from {}", region, settings.region_source)};
  }
  if (response.status / 100 == 3)
    return {ENXIO, "the server redirects to another address", endpoint_hint(settings)};
  if (code == "NoSuchBucket") {
    return {ENXIO, fmt::format("the bucket does not exist at {}", settings.endpoint.text()),
            "check its name, or create it; canny creates no buckets"};
  }
  if (code == "InvalidBucketName") return {ENXIO, "the server does not accept the bucket's name"};
  if (code == "InvalidAccessKeyId")
    return {EACCES, fmt::format("{} does not know the access key id", settings.endpoint.text()), keys_hint};
  if (is_one_of(code, {"ExpiredToken", "TokenRefreshRequired"}))
    return {EACCES, "the session token has expired",
            fmt::format("renew the credentials, which come from {}", credentials.source)};
  if (is_one_of(code, {"InvalidToken", "InvalidTokenId"}))
    return {EACCES, "the session token is wrong or has expired", keys_hint};
  if (code == "SignatureDoesNotMatch") return {EACCES, "the secret access key is wrong", keys_hint};
  const time_t skew = clock_skew(response, now);
  if (code == "RequestTimeTooSkewed" || (response.status == 403 && std::abs(skew) > max_clock_skew_seconds))
    return diagnose_clock(skew);
  if (code == "AuthorizationHeaderMalformed")
    return {EACCES, "the server cannot read the access key id or the region", keys_hint};
  if (code == "AccessDenied") {
    return {EACCES, "access is denied",
            fmt::format("the credentials from {} must be allowed to list, read, write and delete there",
                        credentials.source)};
  }
  return {};
}

}  // namespace

bool refuses_parts(std::string_view code) { return is_one_of(code, {"InvalidPart", "InvalidPartOrder"}); }

Diagnosis diagnose_network_failure(const HttpResponse& response, const Settings& settings, Contact contact) {
  const std::string server = settings.endpoint.text();
  const std::string& detail = response.failure_detail;
  const int unreachable = contact == Contact::established ? EHOSTUNREACH : ECONNREFUSED;
  const std::string hint = contact == Contact::established ? "" : endpoint_hint(settings);
  switch (response.failure) {
    case NetworkFailure::unknown_host:
      return {unreachable, fmt::format("the host of {} is not known", server), hint};
    case NetworkFailure::no_connection:
      return {unreachable, fmt::format("no connection to {}: {}", server, detail), hint};
    case NetworkFailure::no_tls:
      return {unreachable, fmt::format("no TLS connection to {}: {}", server, detail), hint};
    case NetworkFailure::untrusted_certificate:
      return {EACCES, fmt::format("the certificate of {} is not trusted: {}", server, detail),
              "if your site has its own certificate authority, set AWS_CA_BUNDLE to the file with its "
              "certificate"};
    case NetworkFailure::silence:
      return {ETIMEDOUT, fmt::format("{} was silent for {}", server, detail), hint};
    default: return {ECONNRESET, fmt::format("the connection to {} broke: {}", server, detail), hint};
  }
}

Diagnosis diagnose_refusal(const HttpResponse& response, const ServerError& error, const Settings& settings,
                           const Credentials& credentials, time_t now) {
  const std::string code =
      error.code.empty() ? fmt::format("HTTP {}", response.status) : quote_server(error.code, credentials);
  if (Diagnosis known = diagnose_settings(response, error, settings, credentials, now); known.code != 0) {
    known.reason += fmt::format(" ({})", code);
    return known;
  }
  const std::string message = quote_server(error.message, credentials);
  const bool may_be_another_server = error.code.empty() && response.status / 100 == 4;
  return {code_of_refusal(response.status, error.code),
          fmt::format("the server answers {}{}{}", code, message.empty() ? "" : ": ", message),
          may_be_another_server ? endpoint_hint(settings) : ""};
}

}  // namespace canny::s3
