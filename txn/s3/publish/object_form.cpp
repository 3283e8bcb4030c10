#include "txn/s3/publish/object_form.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>

namespace canny::s3 {
namespace {

constexpr uint64_t max_object_size = 5 * gib * kib;

// A time before 1970 has negative seconds and positive nanoseconds, and the text has one sign for both.
std::string decimal_seconds(Timestamp time) {
  if (time.seconds >= 0 || time.nanoseconds == 0)
    return fmt::format("{}.{:09}", time.seconds, time.nanoseconds);
  return fmt::format("-{}.{:09}", -(time.seconds + 1), 1'000'000'000 - time.nanoseconds);
}

size_t longest_component(std::string_view key) {
  size_t longest = 0;
  for (size_t start = 0; start < key.size();) {
    const size_t end = std::min(key.find('/', start), key.size());
    longest = std::max(longest, end - start);
    start = end + 1;
  }
  return longest;
}

}  // namespace

std::string object_key(const ObjectUrl& url, std::string_view path, uint32_t type) {
  std::string key = url.key_of("");
  for (;;) {
    const size_t valid = valid_utf8_length(path);
    key += path.substr(0, valid);
    if (valid == path.size()) break;
    key += fmt::format("\u201b{:02X}", static_cast<unsigned char>(path[valid]));
    path.remove_prefix(valid + 1);
  }
  if (type == S_IFLNK) key += ".rclonelink";
  if (type == S_IFDIR) key += '/';
  return key;
}

std::optional<std::string> reason_to_refuse(const std::string& key, uint32_t type, uint64_t size) {
  if (type != S_IFREG && type != S_IFLNK && type != S_IFDIR)
    return "is a FIFO, socket or device, which S3 cannot hold";
  if (key.size() > max_key_size) return fmt::format("would need a key of more than {} bytes", max_key_size);
  // AWS has no such limit, but MinIO and SeaweedFS have, and so has any file system that gets a copy.
  if (longest_component(key) > NAME_MAX)
    return fmt::format("would need a name of more than {} bytes in its key", NAME_MAX);
  if (size > max_object_size) return "is larger than 5 TiB, which S3 cannot hold";
  return std::nullopt;
}

Metadata object_metadata(const Attributes& attributes, const std::string& transaction) {
  return {{"mode", fmt::format("{:o}", attributes.mode)},
          {"mtime", decimal_seconds(attributes.modified)},
          {id_metadata, transaction}};
}

std::string metadata_value(const ObjectInfo& object, const char* name) {
  const auto found = object.metadata.find(name);
  return found != object.metadata.end() ? found->second : "";
}

}  // namespace canny::s3
