#include "txn/s3/publish/object_writer.hpp"

#include <cerrno>

#include "txn/checksum/sha256.hpp"
#include "txn/exec/retry.hpp"

namespace canny::s3 {

// The commit publishes small files in the order of their bundles, so each bundle is read once. The extents of
// a file that was written in random order may be in very many bundles, and are read one by one.
void ObjectWriter::with_bytes(NodeId node, Extent extent, const std::function<void(std::string_view)>& use) {
  buffers_.with_buffer(extent.length, [&](std::string& buffer) {
    const bool is_small_file = area_.stat(node).size < tuning::min_unbundled_write;
    area_.read(node, extent.offset, buffer, is_small_file ? ReadAhead::yes : ReadAhead::no);
    use(buffer);
  });
}

std::string ObjectWriter::checksum_of(NodeId node) {
  const uint64_t size = area_.stat(node).size;
  Sha256 sum;
  while (sum.length() < size) {
    const Extent next{sum.length(), std::min(size - sum.length(), tuning::uploaded_part_size)};
    retry_transient(target_.options(),
                    [&] { with_bytes(node, next, [&](std::string_view bytes) { sum.add(bytes); }); });
  }
  return sum.digest();
}

std::string ObjectWriter::send_part(const Upload& upload, size_t number, NodeId node, const Part& part) {
  const Clock::time_point start = Clock::now();
  std::string etag;
  if (part.source == 0) {
    with_bytes(node, part,
               [&](std::string_view bytes) { etag = bucket_.upload_part(upload, number, bytes); });
  } else {
    etag = bucket_.copy_part(upload, number, area_.data().key_of(part.source), part.source_range);
  }
  target_.record_request(CallKind::large_data, static_cast<double>(part.length), since(start));
  return etag;
}

bool ObjectWriter::finish(const Upload& upload, std::vector<std::string> etags, const Condition& condition,
                          const PartSender& send) {
  bool is_made = false;
  try {
    target_.pool().for_each(etags.size(), [&](size_t i) {
      if (etags[i].empty()) retry_transient(target_.options(), [&] { etags[i] = send(upload, i); });
    });
    // The probe at the start covers only a PUT, and some servers have conditions there but not here.
    is_made = (!condition.must_be_new || !bucket_.head(upload.key)) &&
              bucket_.complete_upload(upload, etags, condition);
  } catch (const IoError& error) {
    // The upload is gone if it has expired, as it does on MinIO after a day, if another program has aborted
    // it, or if a try whose reply was lost has completed it. The caller's next try then makes a new one, or
    // finds the object.
    if (error.code() != ENOENT) throw;
    throw IoError(EAGAIN, "complete", upload.key, error.what(), "");
  }
  if (!is_made) bucket_.abort_upload(upload);
  uploads_.note_ended(upload);
  return is_made;
}

// Returns the keys of hidden objects, each of which joins some of the parts. There are few enough for one
// upload.
std::vector<std::string> ObjectWriter::join_in_groups(NodeId node, std::span<const Part> parts) {
  const size_t group_size = (parts.size() + max_parts - 1) / max_parts;
  std::vector<std::string> keys((parts.size() + group_size - 1) / group_size);
  target_.pool().for_each(keys.size(), [&](size_t i) {
    const auto group = parts.subspan(i * group_size, std::min(group_size, parts.size() - i * group_size));
    keys[i] = area_.data().new_key();
    retry_transient(target_.options(), [&] {
      upload(keys[i], {}, {}, group.size(),
             [&](const Upload& to, size_t each) { return send_part(to, each + 1, node, group[each]); });
    });
  });
  return keys;
}

bool ObjectWriter::write(const std::string& key, NodeId node, const Metadata& metadata,
                         const Condition& condition) {
  const Attributes attributes = area_.stat(node);
  const std::vector<Part> parts = plan_parts(area_.extents(node), attributes.size, sizes_);
  if (parts.size() > max_parts) {
    const std::vector<std::string> groups = join_in_groups(node, parts);
    return upload(key, metadata, condition, groups.size(), [&](const Upload& to, size_t i) {
      return bucket_.copy_part(to, i + 1, groups[i], std::nullopt);
    });
  }
  const PartSender send = [&](const Upload& to, size_t i) { return send_part(to, i + 1, node, parts[i]); };
  if (std::optional<EarlyUpload> early =
          early_ != nullptr ? early_->take(key, metadata, parts) : std::nullopt) {
    return finish(early->upload, std::move(early->etags), condition, send);
  }
  if (parts.size() > 1 || parts.front().source != 0)
    return upload(key, metadata, condition, parts.size(), send);
  bool is_made = false;
  with_bytes(node, parts.front(), [&](std::string_view bytes) {
    const Clock::time_point start = Clock::now();
    is_made = bucket_.put(key, bytes, metadata, condition).has_value();
    target_.record_request(CallKind::create, 1, since(start));
  });
  return is_made;
}

}  // namespace canny::s3
