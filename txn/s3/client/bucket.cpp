#include "txn/s3/client/bucket.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "txn/s3/client/request_sender.hpp"
#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

constexpr std::string_view metadata_prefix = "x-amz-meta-";
constexpr size_t max_keys_per_deletion = 1000;

Headers headers_of_new_object(const Metadata& metadata) {
  Headers headers{{"content-type", "application/octet-stream"}};
  for (const auto& [name, value] : metadata) headers[std::string(metadata_prefix) + name] = value;
  return headers;
}

Headers with_condition(Headers headers, const Condition& condition) {
  if (condition.must_be_new) headers["if-none-match"] = "*";
  if (!condition.etag.empty()) headers["if-match"] = condition.etag;
  return headers;
}

std::string range_header(ByteRange range) {
  return fmt::format("bytes={}-{}", range.offset, range.offset + range.length - 1);
}

ObjectInfo info_in(const HttpResponse& response, const std::string& key, uint64_t size) {
  ObjectInfo info{key, size, quoted_etag(response.header("etag"))};
  for (const auto& [name, value] : response.headers) {
    if (name.starts_with(metadata_prefix)) info.metadata[name.substr(metadata_prefix.size())] = value;
  }
  return info;
}

// These return functions for Request::accept.
auto take_etag(std::string& etag) {
  return [&etag](const HttpResponse& response) {
    etag = quoted_etag(response.header("etag"));
    return !etag.empty() && !parse_error(response.body);
  };
}

auto take_field(const char* name, std::string& value) {
  return [name, &value](const HttpResponse& response) {
    value = parse_field(response.body, name).value_or("");
    return !value.empty() && !parse_error(response.body);
  };
}

bool has_no_error(const HttpResponse& response) { return !parse_error(response.body); }

Query query_of_part(const Upload& upload, size_t number) {
  return {{"partNumber", std::to_string(number)}, {"uploadId", upload.id}};
}

void remove_one(RequestSender& sender, const std::string& key) {
  // With an empty key, this request would delete the bucket.
  if (key.empty()) return;
  sender.send({.action = "delete",
               .key = key,
               .http = {.method = "DELETE"},
               .accept = has_no_error,
               .may_be_missing = true});
}

void remove_several(RequestSender& sender, std::span<const std::string> keys) {
  const std::string document = deletion_document(keys);
  sender.send({.action = "delete objects such as",
               .name = keys.front(),
               .query = {{"delete", ""}},
               .http = {.method = "POST", .headers = {{"content-type", "application/xml"}}, .body = document},
               .accept = [](const HttpResponse& response) {
                 return is_document(response.body, "DeleteResult") && !parse_deletion_error(response.body);
               }});
}

}  // namespace

Bucket::Bucket(std::string name)
    : sender_(std::make_unique<RequestSender>(std::move(name), aws_variables())) {}

Bucket::~Bucket() = default;

std::string Bucket::describe_settings() const { return sender_->describe_settings(); }

void Bucket::add_statistics(Statistics& statistics) const { sender_->add_statistics(statistics); }

std::optional<std::string> Bucket::put(const std::string& key, std::string_view bytes,
                                       const Metadata& metadata, const Condition& condition) {
  std::string etag;
  const Outcome outcome =
      sender_->send({.action = "write",
                     .key = key,
                     .http = {.method = "PUT",
                              .headers = with_condition(headers_of_new_object(metadata), condition),
                              .body = bytes},
                     .accept = take_etag(etag)});
  if (outcome != Outcome::done) return std::nullopt;
  return etag;
}

std::optional<ObjectInfo> Bucket::head(const std::string& key) {
  std::optional<ObjectInfo> info;
  const auto take_info = [&](const HttpResponse& response) {
    info = info_in(response, key, decimal_number(response.header("content-length")).value_or(0));
    return true;
  };
  sender_->send({.action = "look up",
                 .key = key,
                 .http = {.method = "HEAD"},
                 .accept = take_info,
                 .may_be_missing = true});
  return info;
}

std::optional<Object> Bucket::get(const std::string& key) {
  std::optional<Object> object;
  const auto take_object = [&](HttpResponse& response) {
    object = Object{info_in(response, key, response.body_size), std::move(response.body)};
    return true;
  };
  sender_->send({.action = "read",
                 .key = key,
                 .http = {.method = "GET"},
                 .accept = take_object,
                 .may_be_missing = true});
  return object;
}

size_t Bucket::read_some(const std::string& key, uint64_t offset, std::span<char> buffer) {
  if (buffer.empty()) return 0;
  uint64_t size = 0;
  // A server may ignore the range, and send the whole object.
  const auto take_size = [&](const HttpResponse& response) {
    size = response.body_size;
    if (response.status != 206) return offset == 0 || size == 0;
    return response.header("content-range")
        .starts_with(fmt::format("bytes {}-{}/", offset, offset + size - 1));
  };
  sender_->send({.action = "read",
                 .key = key,
                 .http = {.method = "GET",
                          .headers = {{"range", range_header({offset, buffer.size()})}},
                          .destination = buffer},
                 .accept = take_size});
  return std::min<uint64_t>(size, buffer.size());
}

void Bucket::read(const std::string& key, uint64_t offset, std::span<char> buffer) {
  if (read_some(key, offset, buffer) < buffer.size())
    throw IoError(ENODATA, "read", fmt::format("s3://{}/{}", sender_->bucket(), key),
                  "the object is too short", "");
}

Listing Bucket::list(const std::string& prefix, ListDepth depth, const std::string& page) {
  Query query{{"list-type", "2"}, {"encoding-type", "url"}, {"prefix", prefix}};
  if (depth == ListDepth::one_level) query["delimiter"] = "/";
  if (!page.empty()) query["continuation-token"] = page;
  Listing listing;
  const auto take_listing = [&](const HttpResponse& response) {
    std::optional<Listing> parsed = parse_listing(response.body);
    if (parsed) listing = std::move(*parsed);
    return parsed.has_value();
  };
  sender_->send(
      {.action = "list", .name = prefix, .query = query, .http = {.method = "GET"}, .accept = take_listing});
  return listing;
}

Listing Bucket::list_all(const std::string& prefix, ListDepth depth) {
  Listing all = list(prefix, depth);
  std::set<std::string> tokens;
  while (!all.next_page.empty()) {
    if (!tokens.insert(all.next_page).second) {
      throw IoError(EPROTO, "list", fmt::format("s3://{}/{}", sender_->bucket(), prefix),
                    "the server repeats a page of the listing", "");
    }
    Listing page = list(prefix, depth, all.next_page);
    std::ranges::move(page.objects, std::back_inserter(all.objects));
    std::ranges::move(page.prefixes, std::back_inserter(all.prefixes));
    all.next_page = page.next_page;
  }
  return all;
}

void Bucket::remove(std::span<const std::string> keys) {
  std::vector<std::string> batch;
  for (const std::string& key : keys) {
    if (keys.size() > 1 && fits_in_xml(key))
      batch.push_back(key);
    else
      remove_one(*sender_, key);
    if (batch.size() == max_keys_per_deletion) remove_several(*sender_, std::exchange(batch, {}));
  }
  if (!batch.empty()) remove_several(*sender_, batch);
}

Upload Bucket::create_upload(const std::string& key, const Metadata& metadata) {
  Upload upload{key};
  sender_->send({.action = "begin the upload of",
                 .key = key,
                 .query = {{"uploads", ""}},
                 .http = {.method = "POST", .headers = headers_of_new_object(metadata), .is_sent_once = true},
                 .accept = take_field("UploadId", upload.id)});
  return upload;
}

std::string Bucket::upload_part(const Upload& upload, size_t number, std::string_view bytes) {
  std::string etag;
  sender_->send({.action = "write a part of",
                 .key = upload.key,
                 .query = query_of_part(upload, number),
                 .http = {.method = "PUT", .body = bytes},
                 .accept = take_etag(etag)});
  return etag;
}

std::string Bucket::copy_part(const Upload& upload, size_t number, const std::string& source,
                              const std::optional<ByteRange>& range) {
  Headers headers{
      {"x-amz-copy-source", percent_encode(fmt::format("/{}/{}", sender_->bucket(), source), Slashes::keep)}};
  if (range) headers["x-amz-copy-source-range"] = range_header(*range);
  std::string etag;
  sender_->send({.action = "copy a part of",
                 .key = upload.key,
                 .query = query_of_part(upload, number),
                 .http = {.method = "PUT", .headers = headers, .is_copy = true},
                 .accept = take_field("ETag", etag)});
  return quoted_etag(etag);
}

bool Bucket::complete_upload(const Upload& upload, std::span<const std::string> etags,
                             const Condition& condition) {
  const std::string document = completion_document(etags);
  const Headers headers = with_condition({{"content-type", "application/xml"}}, condition);
  const auto is_result = [](const HttpResponse& response) {
    return is_document(response.body, "CompleteMultipartUploadResult");
  };
  return sender_->send({.action = "complete the upload of",
                        .key = upload.key,
                        .query = {{"uploadId", upload.id}},
                        .http = {.method = "POST", .headers = headers, .body = document, .is_copy = true},
                        .accept = is_result}) == Outcome::done;
}

void Bucket::abort_upload(const Upload& upload) {
  // A server might take a request without an id for one to delete the object.
  if (upload.id.empty()) return;
  sender_->send({.action = "abort the upload of",
                 .key = upload.key,
                 .query = {{"uploadId", upload.id}},
                 .http = {.method = "DELETE"},
                 .accept = has_no_error,
                 .may_be_missing = true});
}

std::vector<Upload> Bucket::list_uploads(const std::string& key) {
  std::vector<Upload> uploads;
  Query query{{"uploads", ""}, {"encoding-type", "url"}, {"prefix", key}};
  Upload next_page;
  const auto take_page = [&](const HttpResponse& response) {
    const std::optional<UploadListing> page = parse_upload_listing(response.body, key);
    if (!page) return false;
    std::ranges::copy(page->uploads, std::back_inserter(uploads));
    next_page = page->next_page.value_or(Upload{});
    return true;
  };
  for (;;) {
    sender_->send({.action = "list the uploads of",
                   .name = key,
                   .query = query,
                   .http = {.method = "GET"},
                   .accept = take_page});
    if (next_page.id.empty() || next_page.id == query["upload-id-marker"]) return uploads;
    query["key-marker"] = next_page.key;
    query["upload-id-marker"] = next_page.id;
  }
}

bool Bucket::has_parts(const Upload& upload) {
  bool has_part = false;
  const auto find_part = [&](const HttpResponse& response) {
    has_part = parse_field(response.body, "Part").has_value();
    return is_document(response.body, "ListPartsResult");
  };
  sender_->send({.action = "list the parts of",
                 .key = upload.key,
                 .query = {{"uploadId", upload.id}},
                 .http = {.method = "GET"},
                 .accept = find_part,
                 .may_be_missing = true});
  return has_part;
}

}  // namespace canny::s3
