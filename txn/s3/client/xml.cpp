#include "txn/s3/client/xml.hpp"

#include <pugixml.hpp>
#include <sstream>

#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

class ParsedDocument {
 public:
  explicit ParsedDocument(std::string_view text) {
    // A key may consist of spaces.
    if (!document_.load_buffer(text.data(), text.size(), pugi::parse_default | pugi::parse_ws_pcdata_single,
                               pugi::encoding_utf8))
      document_.reset();
  }

  // These return an empty node if there is no such element.
  [[nodiscard]] pugi::xml_node root() const { return document_.document_element(); }
  [[nodiscard]] pugi::xml_node root(const char* name) const { return document_.child(name); }

  // Some servers ignore the request to encode keys, and then do not say that they have.
  [[nodiscard]] bool has_encoded_keys() const {
    return std::string_view(root().child_value("EncodingType")) == "url";
  }
  [[nodiscard]] bool is_truncated() const { return root().child("IsTruncated").text().as_bool(); }

 private:
  pugi::xml_document document_;
};

std::string key_in(pugi::xml_node parent, const char* name, bool is_encoded) {
  return is_encoded ? percent_decode(parent.child_value(name)) : parent.child_value(name);
}

ServerError error_in(pugi::xml_node node) {
  return {node.child_value("Code"), node.child_value("Message"), node.child_value("Region")};
}

pugi::xml_node add_root(pugi::xml_document& document, const char* name) {
  pugi::xml_node root = document.append_child(name);
  root.append_attribute("xmlns") = "http://s3.amazonaws.com/doc/2006-03-01/";
  return root;
}

std::string serialized(const pugi::xml_document& document) {
  std::ostringstream text;
  document.save(text, "", pugi::format_raw | pugi::format_no_declaration);
  return text.str();
}

}  // namespace

bool is_document(std::string_view document, const char* root) {
  return !ParsedDocument(document).root(root).empty();
}

std::optional<ServerError> parse_error(std::string_view document) {
  const ParsedDocument parsed(document);
  if (!parsed.root("Error")) return std::nullopt;
  return error_in(parsed.root());
}

std::optional<ServerError> parse_deletion_error(std::string_view document) {
  const ParsedDocument parsed(document);
  for (const pugi::xml_node node : parsed.root("DeleteResult").children("Error")) {
    if (ServerError error = error_in(node); error.code != "NoSuchKey") return error;
  }
  return std::nullopt;
}

std::optional<Listing> parse_listing(std::string_view document) {
  const ParsedDocument parsed(document);
  const pugi::xml_node root = parsed.root("ListBucketResult");
  if (!root) return std::nullopt;
  const bool is_encoded = parsed.has_encoded_keys();
  Listing listing;
  for (const pugi::xml_node node : root.children("Contents")) {
    const std::optional<uint64_t> size = decimal_number(node.child_value("Size"));
    if (!size) return std::nullopt;
    listing.objects.push_back(
        {key_in(node, "Key", is_encoded), *size, quoted_etag(node.child_value("ETag"))});
  }
  for (const pugi::xml_node node : root.children("CommonPrefixes"))
    listing.prefixes.push_back(key_in(node, "Prefix", is_encoded));
  if (parsed.is_truncated()) {
    listing.next_page = root.child_value("NextContinuationToken");
    if (listing.next_page.empty()) return std::nullopt;
  }
  return listing;
}

std::optional<UploadListing> parse_upload_listing(std::string_view document, const std::string& key) {
  const ParsedDocument parsed(document);
  const pugi::xml_node root = parsed.root("ListMultipartUploadsResult");
  if (!root) return std::nullopt;
  // SeaweedFS says that it has encoded these keys, but has not. Ceph may encode them without saying so.
  const auto is_key = [&](std::string_view raw) { return raw == key || percent_decode(raw) == key; };
  UploadListing listing;
  for (const pugi::xml_node node : root.children("Upload")) {
    if (is_key(node.child_value("Key"))) listing.uploads.push_back({key, node.child_value("UploadId")});
  }
  if (parsed.is_truncated()) {
    listing.next_page = Upload{is_key(root.child_value("NextKeyMarker"))
                                   ? key
                                   : key_in(root, "NextKeyMarker", parsed.has_encoded_keys()),
                               root.child_value("NextUploadIdMarker")};
  }
  return listing;
}

std::optional<std::string> parse_field(std::string_view document, const char* name) {
  const ParsedDocument parsed(document);
  const pugi::xml_node field = parsed.root().child(name);
  if (!field) return std::nullopt;
  return field.child_value();
}

bool fits_in_xml(std::string_view key) {
  return !has_control_character(key) && key.find("\uFFFE") == std::string_view::npos &&
         key.find("\uFFFF") == std::string_view::npos;
}

std::string deletion_document(std::span<const std::string> keys) {
  pugi::xml_document document;
  pugi::xml_node root = add_root(document, "Delete");
  root.append_child("Quiet").text() = true;
  for (const std::string& key : keys) root.append_child("Object").append_child("Key").text() = key.c_str();
  return serialized(document);
}

std::string completion_document(std::span<const std::string> etags) {
  pugi::xml_document document;
  pugi::xml_node root = add_root(document, "CompleteMultipartUpload");
  unsigned number = 0;
  for (const std::string& etag : etags) {
    pugi::xml_node part = root.append_child("Part");
    part.append_child("PartNumber").text() = ++number;
    part.append_child("ETag").text() = etag.c_str();
  }
  return serialized(document);
}

std::string quoted_etag(std::string_view etag) {
  return etag.empty() || etag.ends_with('"') ? std::string(etag) : '"' + std::string(etag) + '"';
}

}  // namespace canny::s3
