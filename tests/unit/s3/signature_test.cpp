// Tests signatures against the examples in "Signature Calculations for the Authorization Header" of AWS's
// reference for S3.
#include "txn/s3/client/signature.hpp"

#include "tests/unit/catch.hpp"
#include "txn/s3/client/digests.hpp"
#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

constexpr time_t may_24_2013 = 1'369'353'600;

Signer example_signer(std::string token = {}) {
  return {{"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", std::move(token)},
          "us-east-1"};
}

HttpRequest example_request(std::string method, std::string_view path, const Query& query,
                            Headers headers = {}, std::string_view body = {}) {
  headers["host"] = "examplebucket.s3.amazonaws.com";
  headers["x-amz-content-sha256"] = lower_hex(sha256_of(body));
  return {.method = std::move(method),
          .path = percent_encode(path, Slashes::keep),
          .query = canonical_query(query),
          .headers = headers};
}

std::string signature_of(HttpRequest request, const Signer& signer = example_signer()) {
  signer.sign(request, may_24_2013);
  const std::string& authorization = request.headers.at("authorization");
  return authorization.substr(authorization.rfind('=') + 1);
}

TEST_CASE("signatures equal those of AWS's examples") {
  HttpRequest get = example_request("GET", "/test.txt", {}, {{"range", "bytes=0-9"}});
  example_signer().sign(get, may_24_2013);
  CHECK(get.headers.at("authorization") ==
        "AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request, "
        "SignedHeaders=host;range;x-amz-content-sha256;x-amz-date, "
        "Signature=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");

  const Headers headers{{"date", "Fri, 24 May 2013 00:00:00 GMT"},
                        {"x-amz-storage-class", "REDUCED_REDUNDANCY"}};
  CHECK(signature_of(example_request("PUT", "/test$file.text", {}, headers, "Welcome to Amazon S3.")) ==
        "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd");
  CHECK(signature_of(example_request("GET", "/", {{"lifecycle", ""}})) ==
        "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543");
  CHECK(signature_of(example_request("GET", "/", {{"prefix", "J"}, {"max-keys", "2"}})) ==
        "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
}

TEST_CASE("a new signature keeps nothing of an earlier day or token") {
  const HttpRequest fresh = example_request("GET", "/key", {});
  HttpRequest used = fresh;
  const Signer signer = example_signer();
  signer.sign(used, may_24_2013 - 1);
  example_signer("token").sign(used, may_24_2013);
  CHECK(used.headers.at("x-amz-security-token") == "token");
  CHECK(used.headers.at("authorization").find(";x-amz-security-token,") != std::string::npos);
  CHECK(signature_of(used, signer) == signature_of(fresh));
}

TEST_CASE("a run of spaces in a header is signed as one") {
  CHECK(signature_of(example_request("GET", "/", {}, {{"x-amz-meta-a", " b   c "}})) ==
        signature_of(example_request("GET", "/", {}, {{"x-amz-meta-a", "b c"}})));
}

TEST_CASE("a key is encoded byte by byte, and is not normalised") {
  const std::string key = "a=b+c %41/../\n//~é*";
  CHECK(percent_encode(key, Slashes::keep) == "a%3Db%2Bc%20%2541/../%0A//~%C3%A9%2A");
  CHECK(percent_decode(percent_encode(key, Slashes::encode)) == key);
  CHECK(canonical_query({{"prefix", "a/b"}}) == "prefix=a%2Fb");
}

TEST_CASE("Content-MD5 is the digest in base 64") { CHECK(content_md5("abc") == "kAFQmDzST7DWlj99KOF/cg=="); }

}  // namespace
}  // namespace canny::s3
