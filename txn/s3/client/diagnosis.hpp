// Turns a failed request into an errno, a reason that names the cause, and a hint.
#pragma once

#include <ctime>
#include <string>
#include <string_view>

#include "txn/s3/client/credentials.hpp"
#include "txn/s3/client/http.hpp"
#include "txn/s3/client/settings.hpp"
#include "txn/s3/client/xml.hpp"

namespace canny::s3 {

// The texts are printable, and have no secret in them.
struct Diagnosis {
  int code = 0;  // bucket.hpp explains the codes.
  std::string reason;
  std::string hint;
};

// Until a server has answered once, a failure to reach it is taken for a mistake in the settings. Afterwards
// it is taken for an outage, and is transient.
enum class Contact { none_yet, established };

// Returns true if the server's code says that an upload cannot be completed from the parts that were named.
// With SSE-KMS, each copy of a hedged part has its own ETag, and the server may have kept the other copy.
bool refuses_parts(std::string_view code);

Diagnosis diagnose_network_failure(const HttpResponse& response, const Settings& settings, Contact contact);

// `error` is empty if the response has none in its body. `now` is this machine's time.
Diagnosis diagnose_refusal(const HttpResponse& response, const ServerError& error, const Settings& settings,
                           const Credentials& credentials, time_t now);

}  // namespace canny::s3
