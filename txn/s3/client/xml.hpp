// Reads and writes the XML documents of S3. Each reader returns nothing for a document that is malformed, cut
// short, or of another kind.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "txn/s3/client/bucket.hpp"

namespace canny::s3 {

// The fields are as the server sent them, so they may not be printable.
struct ServerError {
  std::string code;
  std::string message;
  std::string region;
};

struct UploadListing {
  std::vector<Upload> uploads;
  std::optional<Upload> next_page;
};

// Returns true if the document is complete, and its root element has this name.
bool is_document(std::string_view document, const char* root);

std::optional<ServerError> parse_error(std::string_view document);
// Returns the first failure in the reply to a deletion of several keys. A missing key is no failure.
std::optional<ServerError> parse_deletion_error(std::string_view document);
std::optional<Listing> parse_listing(std::string_view document);
// Reads a listing of the prefix `key`, and keeps only the uploads of exactly that key.
std::optional<UploadListing> parse_upload_listing(std::string_view document, const std::string& key);
// Returns the text of the first child of the root element that has this name.
std::optional<std::string> parse_field(std::string_view document, const char* name);

// XML 1.0 cannot hold most control characters, not even as references.
bool fits_in_xml(std::string_view key);
std::string deletion_document(std::span<const std::string> keys);
std::string completion_document(std::span<const std::string> etags);

// Servers differ in whether they put quotes around an ETag. The result always has them.
std::string quoted_etag(std::string_view etag);

}  // namespace canny::s3
