#include "txn/s3/client/signature.hpp"

#include <fmt/core.h>

#include "txn/s3/client/digests.hpp"
#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

std::string signing_time(time_t time) {
  tm parts{};
  ::gmtime_r(&time, &parts);
  return fmt::format("{:04}{:02}{:02}T{:02}{:02}{:02}Z", parts.tm_year + 1900, parts.tm_mon + 1,
                     parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec);
}

void append_with_single_spaces(std::string& text, std::string_view value) {
  for (const char byte : trimmed(value)) {
    if (byte != ' ' || text.back() != ' ') text += byte;
  }
}

}  // namespace

std::string canonical_query(const Query& query) {
  std::string text;
  for (const auto& [name, value] : query) {
    if (!text.empty()) text += '&';
    text += name + '=' + percent_encode(value, Slashes::encode);
  }
  return text;
}

std::string Signer::key_for_day(const std::string& day) const {
  const MutexLock lock(mutex_);
  if (day != day_) {
    std::string key = hmac_sha256("AWS4" + credentials_.secret, day);
    for (const char* part : {region_.c_str(), "s3", "aws4_request"}) key = hmac_sha256(key, part);
    key_of_day_ = key;
    day_ = day;
  }
  return key_of_day_;
}

void Signer::sign(HttpRequest& request, time_t now) const {
  const std::string time = signing_time(now);
  const std::string day = time.substr(0, time.find('T'));
  Headers& headers = request.headers;
  headers.erase("authorization");
  headers.erase("x-amz-security-token");
  headers["x-amz-date"] = time;
  if (!credentials_.session_token.empty()) headers["x-amz-security-token"] = credentials_.session_token;

  std::string canonical = fmt::format("{}\n{}\n{}\n", request.method, request.path, request.query);
  std::string names;
  for (const auto& [name, value] : headers) {
    canonical.append(name).append(":");
    append_with_single_spaces(canonical, value);
    canonical += '\n';
    names.append(names.empty() ? "" : ";").append(name);
  }
  canonical += fmt::format("\n{}\n{}", names, headers.at("x-amz-content-sha256"));

  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, region_);
  const std::string to_sign =
      fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, lower_hex(sha256_of(canonical)));
  headers["authorization"] =
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}", credentials_.key_id,
                  scope, names, lower_hex(hmac_sha256(key_for_day(day), to_sign)));
}

}  // namespace canny::s3
