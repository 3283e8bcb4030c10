// How a StagingArea reads and changes its tree, and makes the changes durable.
#include "txn/s3/staging/staging_area.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "txn/api/tuning.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/exec/retry.hpp"

namespace canny::s3 {

StagingArea::StagingArea(Bucket& bucket, const ObjectUrl& url, const std::string& id, WorkerPool& pool)
    : bucket_(bucket),
      pool_(pool),
      directory_name_(manifest_directory_name(id)),
      directory_key_(url.key_of(directory_name_) + '/'),
      data_(bucket, directory_key_),
      state_(bucket, directory_key_),
      log_(bucket, directory_key_) {}

const Node& StagingArea::get(NodeId id) const {
  const Node* node = tree_.find(id);
  if (node == nullptr) throw IoError(ENOENT, "find a staged entry in", directory_key_);
  return *node;
}

bool StagingArea::is_manifest_directory(NodeId id) const {
  const Node& node = get(id);
  return node.parent == top_node && node.name == directory_name_;
}

bool StagingArea::is_manifest(NodeId parent, const std::string& name) const {
  return is_manifest_directory(parent) && state_in(name);
}

bool StagingArea::is_manifest(NodeId id) {
  const MutexLock lock(mutex_);
  return is_manifest(get(id).parent, get(id).name);
}

bool StagingArea::belongs_to_manifest(NodeId id) {
  const MutexLock lock(mutex_);
  return id != top_node && (is_manifest_directory(id) || is_manifest_directory(get(id).parent));
}

std::optional<NodeId> StagingArea::lookup(NodeId parent, const std::string& name) {
  const MutexLock lock(mutex_);
  return tree_.lookup(parent, name);
}

// A bucket has no owners, so everything belongs to whoever can read it.
Attributes StagingArea::stat(NodeId id) {
  const MutexLock lock(mutex_);
  const Node& node = get(id);
  return {.inode_number = id,
          .size = node.size,
          .blocks = (node.size + 511) / 512,
          .device = node.device,
          .mode = node.mode,
          .links = 1,
          .uid = ::geteuid(),
          .gid = ::getegid(),
          .accessed = node.modified,
          .modified = node.modified,
          .changed = node.modified};
}

std::vector<DirectoryItem> StagingArea::list(NodeId id) {
  if (belongs_to_manifest(id)) refresh_state();
  const MutexLock lock(mutex_);
  std::vector<DirectoryItem> items;
  for (const NodeId entry : tree_.entries_of(id))
    items.push_back({get(entry).name, get(entry).mode & S_IFMT});
  return items;
}

std::string StagingArea::read_link(NodeId id) {
  const MutexLock lock(mutex_);
  if (!S_ISLNK(get(id).mode)) throw IoError(EINVAL, "read the link", get(id).name);
  return get(id).bytes;
}

std::vector<DataExtent> StagingArea::extents(NodeId id) {
  const MutexLock lock(mutex_);
  return StagedTree::extents_within(get(id), {0, get(id).size});
}

std::optional<uint64_t> StagingArea::seek(NodeId id, uint64_t offset, int whence) {
  const MutexLock lock(mutex_);
  const Node& node = get(id);
  if (offset >= node.size) return std::nullopt;
  if (!node.bytes.empty()) return whence == SEEK_DATA ? offset : node.size;
  auto next = node.extents.upper_bound(offset);
  const uint64_t end_of_previous = next != node.extents.begin() ? std::prev(next)->second.end() : 0;
  if (whence == SEEK_DATA) {
    if (end_of_previous > offset) return offset;
    return next != node.extents.end() ? std::optional(next->first) : std::nullopt;
  }
  offset = std::max(offset, end_of_previous);
  for (; next != node.extents.end() && next->first == offset; ++next) offset = next->second.end();
  return offset;
}

size_t StagingArea::read(NodeId id, uint64_t offset, std::span<char> buffer, ReadAhead read_ahead) {
  MutexLock lock(mutex_);
  const Node& node = get(id);
  if (offset >= node.size) return 0;
  buffer = buffer.first(std::min<uint64_t>(buffer.size(), node.size - offset));
  std::fill(buffer.begin(), buffer.end(), '\0');
  if (offset < node.bytes.size()) node.bytes.copy(buffer.data(), buffer.size(), offset);
  std::vector<std::pair<DataExtent, ReadAhead>> parts;
  for (const DataExtent& part : StagedTree::extents_within(node, {offset, buffer.size()})) {
    const uint64_t whole_length = std::prev(node.extents.upper_bound(part.offset))->second.length;
    const bool is_piece =
        whole_length >= tuning::min_unbundled_write && part.length < tuning::object_block_size / 2;
    parts.emplace_back(part, is_piece ? ReadAhead::yes : read_ahead);
  }
  lock.unlock();

  pool_.for_each(parts.size(), [&](size_t i) {
    const DataExtent& part = parts[i].first;
    data_.read(part, buffer.subspan(part.offset - offset, part.length), parts[i].second);
  });
  return buffer.size();
}

// With ENOENT, the shipper goes on to ask what has happened to the manifest.
void StagingArea::require_ownership() const {
  if (generation_ == 0) throw IoError(ENOENT, "change", directory_key_, "this process does not own it", "");
}

void StagingArea::record(const Change& change) {
  require_ownership();
  tree_.apply(change);
  if (is_ending_) return;
  encode(change, pending_);
  ++change_count_;
}

NodeId StagingArea::create(NodeId parent, const std::string& name, uint32_t mode, uint64_t device,
                           const std::string& link_text) {
  MutexLock lock(mutex_);
  if (is_manifest(parent, name)) {
    lock.unlock();
    return create_manifest(parent, name);
  }
  if (!S_ISDIR(get(parent).mode)) throw IoError(ENOTDIR, "create", name);
  if (name.size() > NAME_MAX) throw IoError(ENAMETOOLONG, "create", name);
  if (tree_.lookup(parent, name)) throw IoError(EEXIST, "create", name);
  const NodeId id = tree_.next_id();
  record({Change::Kind::create,
          id,
          parent,
          name,
          mode,
          link_text.size(),
          device,
          Timestamp::now(),
          {},
          link_text});
  return id;
}

void StagingArea::rename(NodeId id, NodeId parent, const std::string& name) {
  MutexLock lock(mutex_);
  if (const Node& node = get(id); is_manifest(node.parent, node.name)) {
    const std::string old_name = node.name;
    lock.unlock();
    return rename_manifest(old_name, name);
  }
  if (!S_ISDIR(get(parent).mode)) throw IoError(ENOTDIR, "rename to", name);
  if (tree_.is_within(parent, id)) throw IoError(EINVAL, "rename to", name);
  if (const auto occupant = tree_.lookup(parent, name);
      occupant && *occupant != id && tree_.has_entries(*occupant))
    throw IoError(ENOTEMPTY, "rename to", name);
  record({.kind = Change::Kind::rename, .node = id, .parent = parent, .name = name});
}

void StagingArea::remove(NodeId id) {
  if (is_manifest(id)) return remove_manifest();
  MutexLock lock(mutex_);
  if (tree_.has_entries(id) && !(lacks_manifest_ && is_manifest_directory(id)))
    throw IoError(ENOTEMPTY, "remove", get(id).name);
  if (!is_manifest_directory(id)) {
    // Without a manifest there is no owner, and the caller is about to delete all objects.
    const Change removal{.kind = Change::Kind::remove, .node = id};
    return lacks_manifest_ ? tree_.apply(removal) : record(removal);
  }
  lock.unlock();
  remove_manifest_directory();
}

void StagingArea::write(NodeId id, uint64_t offset, std::string_view bytes) {
  if (bytes.empty()) return;
  Change change{.kind = Change::Kind::write, .node = id};
  const bool is_inline = belongs_to_manifest(id);
  if (!is_inline && bytes.size() >= tuning::min_unbundled_write) {
    change.extent = data_.write_chunk(bytes);
  } else if (!is_inline) {
    data_.make_room();
  }

  // The bytes enter their bundle under this lock, so that a flush never takes that bundle for an unused one.
  const MutexLock lock(mutex_);
  require_ownership();
  if (const Node& node = get(id); is_inline && offset > node.bytes.size())
    throw IoError(EINVAL, "write", node.name);
  if (is_inline) {
    change.bytes = bytes;
  } else if (change.extent.object == 0) {
    change.extent = data_.append(bytes);
  }
  change.extent.offset = offset;
  change.extent.length = bytes.size();
  change.modified = Timestamp::now();
  record(change);
}

void StagingArea::punch_hole(NodeId id, Extent extent) {
  const MutexLock lock(mutex_);
  const uint64_t size = get(id).size;
  if (extent.length == 0 || extent.offset >= size) return;
  extent.length = std::min(extent.length, size - extent.offset);
  record({.kind = Change::Kind::write, .node = id, .modified = Timestamp::now(), .extent = {extent}});
}

void StagingArea::change_attributes(NodeId id, const std::function<void(Change&)>& edit) {
  const MutexLock lock(mutex_);
  const Node& node = get(id);
  Change change{.kind = Change::Kind::attributes,
                .node = id,
                .mode = node.mode,
                .size = node.size,
                .modified = node.modified};
  edit(change);
  record(change);
}

void StagingArea::truncate(NodeId id, uint64_t size) {
  change_attributes(id, [&](Change& change) {
    change.size = size;
    change.modified = Timestamp::now();
  });
}

void StagingArea::set_permissions(NodeId id, uint32_t permissions) {
  change_attributes(id, [&](Change& change) { change.mode = permissions; });
}

void StagingArea::set_time(NodeId id, Timestamp modified) {
  change_attributes(id, [&](Change& change) { change.modified = modified; });
}

void StagingArea::sync() {
  MutexLock lock(mutex_);
  const uint64_t needed = is_ending_ ? 0 : change_count_;
  lock.unlock();
  while (durable_count_ < needed) {
    flushing_.run_or_join([&] {
      if (durable_count_ < needed) flush();
    });
  }
}

void StagingArea::flush() {
  if (!unfinished_flush_) {
    const MutexLock lock(mutex_);
    require_ownership();
    unfinished_flush_ = {log_.next_segment(generation_, pending_, tree_), change_count_, data_.close_bundle(),
                         tree_.take_unused_objects()};
    pending_ = std::string();
  }
  // No segment may refer to data that the bucket lacks, and no data may go while the log still refers to it.
  data_.send_bundles(unfinished_flush_->bundles_end);
  log_.send(unfinished_flush_->segment);
  const Flush done = *std::exchange(unfinished_flush_, std::nullopt);
  durable_count_ = done.change_count;
  ignore_io_error([&] { data_.remove(done.unused); });
}

}  // namespace canny::s3
