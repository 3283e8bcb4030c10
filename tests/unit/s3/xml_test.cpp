// Tests the documents that the S3 client reads and writes.
#include "txn/s3/client/xml.hpp"

#include <fmt/core.h>

#include "tests/unit/catch.hpp"

namespace canny::s3 {
namespace {

std::string listing_with(const std::string& fields) {
  return "<?xml version=\"1.0\"?>\n<ListBucketResult xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">"
         "<Contents><Key>a+b%2B&amp;</Key><Size>5000000000</Size><ETag>&#34;e1&#34;</ETag></Contents>"
         "<Contents><Key> </Key><Size>0</Size><ETag>e2</ETag></Contents>"
         "<CommonPrefixes><Prefix>d%0A/</Prefix></CommonPrefixes>" +
         fields + "</ListBucketResult>";
}

TEST_CASE("the keys of a listing are decoded only if the server has encoded them") {
  const Listing encoded = parse_listing(listing_with("<EncodingType>url</EncodingType>")).value_or(Listing{});
  REQUIRE(encoded.objects.size() == 2);
  CHECK(encoded.objects[0].key == "a b+&");
  CHECK(encoded.objects[0].size == 5'000'000'000);
  CHECK(encoded.objects[0].etag == "\"e1\"");
  CHECK(encoded.objects[1].key == " ");
  CHECK(encoded.objects[1].etag == "\"e2\"");
  CHECK(encoded.prefixes == std::vector<std::string>{"d\n/"});
  CHECK(parse_listing(listing_with("")).value_or(Listing{}).objects.at(0).key == "a+b%2B&");
}

TEST_CASE("an incomplete listing is never taken for a whole one") {
  const std::string whole =
      listing_with("<IsTruncated>true</IsTruncated><NextContinuationToken>t+</NextContinuationToken>");
  CHECK(parse_listing(whole).value_or(Listing{}).next_page == "t+");
  for (size_t size = 0; size < whole.size(); ++size) REQUIRE_FALSE(parse_listing(whole.substr(0, size)));
  CHECK_FALSE(parse_listing(listing_with("<IsTruncated>true</IsTruncated>")));
  CHECK_FALSE(parse_listing("<html><body>Welcome</body></html>"));
}

TEST_CASE("an error is found after the white space that keeps a connection alive") {
  const std::string document = "<?xml version=\"1.0\"?>\n \n  <Error><Code>InternalError</Code></Error>";
  CHECK(parse_error("  \n" + document).value_or(ServerError{}).code == "InternalError");
  CHECK_FALSE(is_document(document, "CompleteMultipartUploadResult"));
}

TEST_CASE("a deletion has failed if any key but a missing one has") {
  const std::string missing = "<DeleteResult><Error><Code>NoSuchKey</Code></Error>";
  CHECK_FALSE(parse_deletion_error(missing + "</DeleteResult>"));
  CHECK(parse_deletion_error(missing + "<Error><Code>AccessDenied</Code></Error></DeleteResult>"));
}

TEST_CASE("the uploads of a key are found whether or not the server encodes keys, and whatever it says") {
  const char* const key = GENERATE("a +%", "a+%2B%25", "a%20%2B%25");
  const char* const claim = GENERATE("", "<EncodingType>url</EncodingType>");
  const std::string document = fmt::format(
      "<ListMultipartUploadsResult>{0}<Prefix>a +%</Prefix><IsTruncated>true</IsTruncated>"
      "<NextKeyMarker>{1}</NextKeyMarker><Upload><Key>{1}</Key><UploadId>own</UploadId></Upload>"
      "<Upload><Key>{1}x</Key><UploadId>other</UploadId></Upload></ListMultipartUploadsResult>",
      claim, key);
  const UploadListing listing = parse_upload_listing(document, "a +%").value_or(UploadListing{});
  REQUIRE(listing.uploads.size() == 1);
  CHECK(listing.uploads[0].id == "own");
  CHECK(listing.next_page.value_or(Upload{}).key == "a +%");
}

TEST_CASE("a deletion escapes its keys, and takes none that XML cannot hold") {
  const std::vector<std::string> keys{"<a&b>"};
  CHECK(deletion_document(keys).find("<Key>&lt;a&amp;b&gt;</Key>") != std::string::npos);
  CHECK(fits_in_xml("é <"));
  CHECK_FALSE(fits_in_xml("a\rb"));
  CHECK_FALSE(fits_in_xml("a\uFFFF"));
}

}  // namespace
}  // namespace canny::s3
