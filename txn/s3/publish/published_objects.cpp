#include "txn/s3/publish/published_objects.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "txn/base/escape.hpp"
#include "txn/checksum/sha256.hpp"
#include "txn/exec/retry.hpp"
#include "txn/s3/publish/buffer_limit.hpp"
#include "txn/s3/publish/object_form.hpp"

namespace canny::s3 {
namespace {

FileChecksum read_object_checksum(Bucket& bucket, const std::string& key, const TargetOptions& options,
                                  BufferLimit& buffers) {
  std::optional<ObjectInfo> object;
  retry_transient(options, [&] { object = bucket.head(key); });
  if (!object) return {FileChecksum::Result::missing};
  Sha256 sum;
  while (sum.length() < object->size) {
    buffers.with_buffer(std::min(object->size - sum.length(), tuning::max_chunk_size),
                        [&](std::string& bytes) {
                          retry_transient(options, [&] { bucket.read(key, sum.length(), bytes); });
                          sum.add(bytes);
                        });
  }
  return {FileChecksum::Result::read, sum.digest()};
}

uint64_t number_in(const ObjectInfo& object, const char* name, int base) {
  const std::string text = metadata_value(object, name);
  uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, base);
  return number;
}

void add_published(const ObjectInfo& object, const ObjectUrl& url, std::string_view wanted,
                   PublishedObjects& found) {
  const std::string id = metadata_value(object, id_metadata);
  if (id.empty() || !id.starts_with(wanted)) return;
  if (!found.id.empty() && found.id != id) {
    throw Error(ErrorKind::usage, fmt::format("'{}' could mean several transactions", escape(wanted)),
                fmt::format("name one, such as {} or {}", escape(found.id), escape(id)));
  }
  found.id = id;
  found.file_count = std::max(found.file_count, number_in(object, file_count_metadata, 10));
  if (!S_ISREG(number_in(object, "mode", 8))) return;
  found.files.push_back({.path = object.key.substr(url.key_of("").size()),
                         .type = S_IFREG,
                         .size = object.size,
                         .complete = true,
                         .sha256 = metadata_value(object, checksum_metadata)});
}

}  // namespace

std::vector<FileChecksum> read_object_checksums(Bucket& bucket, const ObjectUrl& url, OpenTarget& target,
                                                const std::vector<std::string>& paths) {
  std::vector<FileChecksum> results(paths.size());
  BufferLimit buffers;
  target.pool().for_each(paths.size(), [&](size_t i) {
    try {
      results[i] =
          read_object_checksum(bucket, object_key(url, paths[i], S_IFREG), target.options(), buffers);
    } catch (const IoError& error) {
      // Once a server has not answered for the whole timeout, each further file would wait as long.
      if (is_transient(error)) throw;
      results[i] = {.result = FileChecksum::Result::failed, .error = error.what()};
    }
  });
  return results;
}

PublishedObjects find_published_objects(Bucket& bucket, const ObjectUrl& url, OpenTarget& target,
                                        std::string_view id) {
  PublishedObjects found;
  std::string page;
  do {
    Listing listing;
    retry_transient(target.options(),
                    [&] { listing = bucket.list(url.key_of(""), ListDepth::recursive, page); });
    std::vector<std::optional<ObjectInfo>> objects(listing.objects.size());
    target.pool().for_each(objects.size(), [&](size_t i) {
      retry_transient(target.options(), [&] { objects[i] = bucket.head(listing.objects[i].key); });
    });
    for (const std::optional<ObjectInfo>& object : objects) {
      if (object) add_published(*object, url, id, found);
    }
    page = std::move(listing.next_page);
  } while (!page.empty());
  std::ranges::sort(found.files, {}, &Output::path);
  return found;
}

}  // namespace canny::s3
