// Turns a failed request into an errno, a reason that names the cause, and a hint.
#pragma once

#include <ctime>
#include <string>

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

Diagnosis diagnose_network_failure(const HttpResponse& response, const Settings& settings, Contact contact);

// `error` is empty if the response has none in its body. `now` is this machine's time.
Diagnosis diagnose_refusal(const HttpResponse& response, const ServerError& error, const Settings& settings,
                           const Credentials& credentials, time_t now);

}  // namespace canny::s3
