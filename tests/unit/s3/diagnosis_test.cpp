// Tests the codes and the messages of failed requests.
#include "txn/s3/client/diagnosis.hpp"

#include <cerrno>

#include "tests/unit/catch.hpp"
#include "txn/exec/retry.hpp"

namespace canny::s3 {
namespace {

using Catch::Matchers::ContainsSubstring;

Settings site_settings() { return {.endpoint = {"https", "s3.invalid"}, .region = "us-east-1"}; }

Diagnosis refusal(int status, const ServerError& error, const Headers& headers = {}) {
  const Credentials credentials{.key_id = "KEYID", .secret = "top/secret", .session_token = "to+ken"};
  return diagnose_refusal({.status = status, .headers = headers}, error, site_settings(), credentials,
                          1'369'353'600);
}

TEST_CASE("a refusal's errno says what the caller can do") {
  const auto [status, code, expected] =
      GENERATE(table<int, const char*, int>({{404, "NoSuchKey", ENOENT},
                                             {404, "NoSuchUpload", ENOENT},
                                             {404, "NoSuchBucket", ENXIO},
                                             {404, "", EIO},
                                             {403, "AccessDenied", EACCES},
                                             {400, "ExpiredToken", EACCES},
                                             {403, "QuotaExceeded", EDQUOT},
                                             {507, "XMinioStorageFull", ENOSPC},
                                             {400, "KeyTooLongError", EINVAL},
                                             {400, "XMinioInvalidObjectName", EINVAL},
                                             {409, "ExistingObjectIsDirectory", EINVAL},
                                             {400, "EntityTooLarge", EINVAL},
                                             {414, "", EINVAL},
                                             {400, "InvalidArgument", EPROTO},
                                             {400, "KMS.DisabledException", EPROTO},
                                             {404, "NoSuchThing", EPROTO},
                                             {400, "KMS.ThrottlingException", EAGAIN},
                                             {403, "RequestThrottled", EAGAIN},
                                             {400, "InvalidPart", EAGAIN},
                                             {200, "InvalidPartOrder", EAGAIN},
                                             {400, "BadDigest", EIO},
                                             {400, "RequestTimeout", EIO},
                                             {503, "SlowDown", EAGAIN},
                                             {409, "ConditionalRequestConflict", EAGAIN},
                                             {502, "", EIO},
                                             {200, "InternalError", EIO},
                                             {200, "NoSuchUpload", ENOENT},
                                             {416, "InvalidRange", ENODATA},
                                             {307, "TemporaryRedirect", ENXIO},
                                             {501, "NotImplemented", EOPNOTSUPP}}));
  CAPTURE(status, code);
  CHECK(refusal(status, {code}).code == expected);
}

TEST_CASE("the right region is found wherever the server puts it") {
  for (const Diagnosis& diagnosis :
       {refusal(301, {"PermanentRedirect"}, {{"x-amz-bucket-region", "eu-west-2"}}),
        refusal(400, {"AuthorizationHeaderMalformed", "", "eu-west-2"}),
        refusal(400, {"AuthorizationHeaderMalformed",
                      "the region 'us-east-1' is wrong; expecting 'eu-west-2'"})}) {
    CHECK_THAT(diagnosis.reason, ContainsSubstring("in the region eu-west-2, not us-east-1"));
    CHECK_THAT(diagnosis.hint, ContainsSubstring("AWS_REGION=eu-west-2"));
  }
}

TEST_CASE("the server's date says how far the clock is off") {
  CHECK_THAT(refusal(403, {"RequestTimeTooSkewed"}, {{"date", "Fri, 24 May 2013 00:20:00 GMT"}}).reason,
             ContainsSubstring("20 minutes behind"));
  CHECK_THAT(refusal(403, {"AccessDenied"}, {{"date", "Thu, 23 May 2013 22:00:00 GMT"}}).reason,
             ContainsSubstring("120 minutes ahead"));
  CHECK_THAT(refusal(403, {"AccessDenied"}, {{"date", "Fri, 24 May 2013 00:01:00 GMT"}}).reason,
             ContainsSubstring("access is denied"));
}

TEST_CASE("a server's message is printable, and repeats no credentials") {
  CHECK(refusal(400, {"Odd", "KEYID top/secret to%2Bken to+ken \x1b"}).reason ==
        "the server answers Odd: *** *** *** *** \\x1b");
}

TEST_CASE("an unreachable server is an outage only if it has answered before") {
  const NetworkFailure failure = GENERATE(NetworkFailure::unknown_host, NetworkFailure::no_connection);
  const auto is_outage = [&](Contact contact) {
    return is_transient(IoError(diagnose_network_failure({failure}, site_settings(), contact).code, "", ""));
  };
  CHECK_FALSE(is_outage(Contact::none_yet));
  CHECK(is_outage(Contact::established));
}

}  // namespace
}  // namespace canny::s3
