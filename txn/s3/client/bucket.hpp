// The requests that canny sends to one bucket of an S3 server.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/base/basics.hpp"

namespace canny::s3 {

// These are the limits of the service.
constexpr size_t max_key_size = 1024;
constexpr uint64_t min_part_size = 5 * mib;  // The last part of an upload may be smaller.
constexpr uint64_t max_part_size = 5 * gib;
constexpr size_t max_parts = 10'000;

// This is an object's user metadata. A key is in lower case, and lacks the prefix `x-amz-meta-`.
using Metadata = std::map<std::string, std::string>;

// Says when a write may take effect. By default it always does.
struct Condition {
  bool must_be_new = false;  // This is `If-None-Match: *`.
  std::string etag;          // Unless this is empty, it is `If-Match`, with or without quotes as given.
};

struct ObjectInfo {
  std::string key;
  uint64_t size = 0;
  std::string etag;
  Metadata metadata;  // A listing leaves this empty.
};

struct Object {
  ObjectInfo info;
  std::string bytes;
};

struct ByteRange {
  uint64_t offset = 0;
  uint64_t length = 0;  // This is never 0.
};

enum class ListDepth { one_level, recursive };

// This is one page of a listing. All keys are whole keys.
struct Listing {
  std::vector<ObjectInfo> objects;
  std::vector<std::string> prefixes;  // Each of these ends in a slash.
  std::string next_page;              // This is empty on the last page.
};

struct Upload {
  std::string key;
  std::string id;
};

class RequestSender;

// Any thread may call these functions. Each is a watched call (see txn/base/activity.hpp), repeats its
// request a few times after a 503, a reset or an error inside a 200, and may send a slow request a second
// time.
//
// A failure is an IoError whose message has the server's reason and no secret. Its code says what to do:
//   - is_transient() is true if a later try may succeed.
//   - ENOENT means that the key or the upload does not exist. A missing bucket is ENXIO.
//   - EINVAL means that the server refuses this key or this object for good, and may accept others.
//   - EPROTO means any other refusal, or a listing that never ends. It says nothing about the key.
//   - ENOSPC and EDQUOT mean a full server or quota, and EACCES means refused credentials.
// A write may have taken effect even if it throws, or if it reports that its condition has failed, because
// the reply to an earlier try may have been lost. A try that was given up has had its connection reset, but a
// server that has all of its bytes may still carry it out after the call has returned.
class Bucket : Immovable {
 public:
  // Reads the settings of the AWS tools, but sends no request. Throws a usage Error if they are invalid or
  // have no credentials.
  explicit Bucket(std::string name);
  ~Bucket();

  // Says where the endpoint, the region and the credentials come from. The text is printable.
  [[nodiscard]] std::string describe_settings() const;
  // Fills in the counters of hedges.
  void add_statistics(Statistics& statistics) const;

  // Returns the new ETag, or nothing if the condition has failed. The request carries a checksum.
  std::optional<std::string> put(const std::string& key, std::string_view bytes,
                                 const Metadata& metadata = {}, const Condition& condition = {});
  // These two return nothing if the key does not exist.
  std::optional<ObjectInfo> head(const std::string& key);
  std::optional<Object> get(const std::string& key);
  // Fills the whole buffer, or throws. An object that is too short gives ENODATA.
  void read(const std::string& key, uint64_t offset, std::span<char> buffer);
  // Returns the number of bytes read, which is less than the buffer's size only at the end of the object.
  size_t read_some(const std::string& key, uint64_t offset, std::span<char> buffer);
  Listing list(const std::string& prefix, ListDepth depth, const std::string& page = {});
  // Returns all pages as one.
  Listing list_all(const std::string& prefix, ListDepth depth);
  // Deletes any number of keys. It succeeds for a key that does not exist.
  void remove(std::span<const std::string> keys);

  // A lost reply leaves an upload whose id the caller never learns. So this sends its request only once, and
  // the caller must look for such an upload after a failure.
  Upload create_upload(const std::string& key, const Metadata& metadata);
  // These two return the part's ETag. Parts are numbered from 1. Without a range, the whole source is copied.
  std::string upload_part(const Upload& upload, size_t number, std::string_view bytes);
  std::string copy_part(const Upload& upload, size_t number, const std::string& source,
                        const std::optional<ByteRange>& range);
  // Returns false if the condition has failed. After a 409, InvalidPart or InvalidPartOrder, the request is
  // not repeated. The error is then EAGAIN, and the parts must be sent again in a new upload.
  bool complete_upload(const Upload& upload, std::span<const std::string> etags, const Condition& condition);
  // This succeeds for an upload that does not exist.
  void abort_upload(const Upload& upload);
  // Returns the unfinished uploads of exactly this key, because MinIO lists no others.
  std::vector<Upload> list_uploads(const std::string& key);
  // Returns false also for an upload that does not exist.
  bool has_parts(const Upload& upload);

 private:
  const std::unique_ptr<RequestSender> sender_;
};

}  // namespace canny::s3
