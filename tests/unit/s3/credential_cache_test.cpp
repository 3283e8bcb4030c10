// Tests when credentials are read again.
#include "txn/s3/client/credential_cache.hpp"

#include <thread>

#include "tests/unit/catch.hpp"
#include "txn/base/error.hpp"

namespace canny::s3 {
namespace {

TEST_CASE("credentials are read again after a refusal, once for all who were refused") {
  int reads = 0;
  CredentialCache cache([&] { return Credentials{.key_id = std::to_string(++reads)}; }, "r");
  const std::shared_ptr<const Signer> refused = cache.signer();
  CHECK(cache.signer() == refused);
  CHECK(cache.renew_after_refusal(*refused));
  CHECK(cache.renew_after_refusal(*refused));
  CHECK(cache.signer()->credentials().key_id == "2");
}

TEST_CASE("a refusal is final if the credentials are unchanged, or cannot be read") {
  const bool fails = GENERATE(false, true);
  int reads = 0;
  CredentialCache cache(
      [&] {
        if (++reads > 1 && fails) throw Error(ErrorKind::usage, "broken");
        return Credentials{.key_id = "same"};
      },
      "r");
  CHECK_FALSE(cache.renew_after_refusal(*cache.signer()));
  CHECK(cache.renewal_error() == (fails ? "broken" : ""));
  CHECK(cache.signer()->credentials().key_id == "same");
}

TEST_CASE("credentials that expire are renewed without a refusal") {
  int reads = 0;
  CredentialCache cache(
      [&] {
        ++reads;
        return Credentials{.key_id = std::to_string(reads),
                           .expiration = ::time(nullptr) + (reads == 1 ? 2 : 86'400)};
      },
      "r");
  const Clock::time_point start = Clock::now();
  while (cache.signer()->credentials().key_id == "1" && since(start) < std::chrono::minutes(6))
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  CHECK(cache.signer()->credentials().key_id == "2");
}

}  // namespace
}  // namespace canny::s3
