#include "txn/s3/staging/bucket_storage.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <set>

#include "txn/api/tuning.hpp"
#include "txn/base/hidden_names.hpp"

namespace canny::s3 {
namespace {

// No real descriptor is this high, so a system call that gets one by mistake fails.
constexpr int first_descriptor = 1 << 30;

}  // namespace

StagingArea& BucketStorage::unloaded_area(std::string_view id) {
  const MutexLock lock(mutex_);
  std::unique_ptr<StagingArea>& found = areas_[std::string(id)];
  if (!found) found = std::make_unique<StagingArea>(bucket_, url_, std::string(id), pool_);
  return *found;
}

StagingArea& BucketStorage::area(std::string_view id) {
  StagingArea& found = unloaded_area(id);
  found.load();
  return found;
}

std::map<std::string, StagingArea*> BucketStorage::known_areas() {
  const MutexLock lock(mutex_);
  std::map<std::string, StagingArea*> known;
  for (const auto& [id, each] : areas_) known[id] = each.get();
  return known;
}

int BucketStorage::add_descriptor(Entry entry) {
  const MutexLock lock(mutex_);
  const int fd = closed_.empty() ? first_descriptor + static_cast<int>(descriptors_.size()) : closed_.back();
  if (!closed_.empty()) closed_.pop_back();
  descriptors_[fd] = entry;
  return fd;
}

BucketStorage::Entry BucketStorage::entry_of(int fd) {
  const MutexLock lock(mutex_);
  return descriptors_.at(fd);
}

int BucketStorage::duplicate(int fd) { return add_descriptor(entry_of(fd)); }

int BucketStorage::close(int fd) {
  const MutexLock lock(mutex_);
  if (descriptors_.erase(fd) == 0) return -EBADF;
  closed_.push_back(fd);
  return 0;
}

BucketStorage::Entry BucketStorage::parent_of(int directory, Name name) {
  const Entry parent = entry_of(directory);
  const std::optional<std::string_view> id = parent.area == nullptr ? transaction_id_of(name) : std::nullopt;
  return id ? Entry{&area(*id)} : parent;
}

std::optional<BucketStorage::Entry> BucketStorage::find(int directory, Name name) {
  if (directory == AT_FDCWD) return name == url_.text() ? std::optional(Entry{}) : std::nullopt;
  if (name.empty() || name == ".") return entry_of(directory);
  const Entry parent = parent_of(directory, name);
  const std::optional<NodeId> node =
      parent.area != nullptr ? parent.area->lookup(parent.node, name) : std::nullopt;
  return node ? std::optional(Entry{parent.area, *node}) : std::nullopt;
}

int BucketStorage::with_entry(int directory, Name name,
                              const std::function<int(StagingArea&, NodeId)>& action) {
  const std::optional<Entry> entry = find(directory, name);
  if (!entry) return -ENOENT;
  return entry->area != nullptr ? action(*entry->area, entry->node) : -EPERM;
}

int BucketStorage::create(int directory, Name name, uint32_t mode, uint64_t device,
                          const std::string& link_text) {
  const Entry parent = parent_of(directory, name);
  if (parent.area == nullptr) return -EPERM;
  if (parent.area->lookup(parent.node, name)) return -EEXIST;
  parent.area->create(parent.node, name, mode, device, link_text);
  return 0;
}

int BucketStorage::open(int directory, Name name, int flags, uint32_t permissions) {
  if ((flags & O_CREAT) != 0) {
    const int result = create(directory, name, S_IFREG | permissions);
    if (result < 0 && (result != -EEXIST || (flags & O_EXCL) != 0)) return result;
  }
  const std::optional<Entry> entry = find(directory, name);
  if (!entry) return -ENOENT;
  const uint32_t type = entry->area != nullptr ? entry->area->stat(entry->node).type() : S_IFDIR;
  if ((flags & O_DIRECTORY) != 0 && type != S_IFDIR) return -ENOTDIR;
  if (type == S_IFLNK) return -ELOOP;
  if (type != S_IFREG && (flags & O_ACCMODE) != O_RDONLY) return -EISDIR;
  if (type == S_IFREG && (flags & O_TRUNC) != 0) entry->area->truncate(entry->node, 0);
  return add_descriptor(*entry);
}

int BucketStorage::sync(int fd) {
  const Entry entry = entry_of(fd);
  if (defers_syncs_ && (entry.area == nullptr || !entry.area->belongs_to_manifest(entry.node))) return 0;
  if (entry.area != nullptr) {
    const Clock::time_point start = Clock::now();
    entry.area->sync();
    target_.record_request(CallKind::sync, 1, since(start));
    return 0;
  }
  for (const auto& [id, each] : known_areas()) each->sync();
  return 0;
}

int BucketStorage::stat(int directory, Name name, Freshness /*freshness*/, Attributes& result) {
  const std::optional<Entry> entry = find(directory, name);
  if (!entry) return -ENOENT;
  result = entry->area != nullptr ? entry->area->stat(entry->node)
                                  : Attributes{.inode_number = top_node,
                                               .mode = S_IFDIR | (ACCESSPERMS & ~(S_IWGRP | S_IWOTH)),
                                               .links = 2,
                                               .uid = ::geteuid(),
                                               .gid = ::getegid(),
                                               .accessed = opened_,
                                               .modified = opened_,
                                               .changed = opened_};
  return 0;
}

// A bucket does not tell its free space, so programs that check before they write are told of a pebibyte.
int BucketStorage::stat_file_system(int /*fd*/, struct statvfs& result) {
  result = {};
  result.f_bsize = result.f_frsize = page_size;
  result.f_blocks = result.f_bfree = result.f_bavail = gib * mib / page_size;
  result.f_files = result.f_ffree = result.f_favail = UINT32_MAX;
  result.f_namemax = NAME_MAX;
  return 0;
}

int BucketStorage::file_system_type(int /*fd*/, uint64_t& result) {
  result = 0;
  return 0;
}

int BucketStorage::access(int directory, Name name, int /*how*/) {
  return find(directory, name) ? 0 : -ENOENT;
}

// The slots of a transaction are known only once its area has been read.
void BucketStorage::list_target(std::vector<DirectoryItem>& result) {
  const size_t start = url_.key_of("").size();
  std::set<std::string> directories;
  const Listing listing =
      is_writing_ ? Listing{} : bucket_.list_all(url_.key_of(".canny-"), ListDepth::one_level);
  for (const std::string& prefix : listing.prefixes) {
    const std::string name = prefix.substr(start, prefix.size() - start - 1);
    if (const auto id = transaction_id_of(name); id && name == manifest_directory_name(*id))
      directories.insert(name);
  }
  for (const auto& [id, each] : known_areas()) {
    for (DirectoryItem& item : each->list(top_node)) {
      directories.erase(item.name);
      result.push_back(std::move(item));
    }
  }
  for (const std::string& name : directories) result.push_back({name, S_IFDIR});
}

int BucketStorage::list(int fd, std::vector<DirectoryItem>& result) {
  const Entry entry = entry_of(fd);
  if (entry.area == nullptr) {
    list_target(result);
    return 0;
  }
  for (DirectoryItem& item : entry.area->list(entry.node)) result.push_back(std::move(item));
  return 0;
}

int BucketStorage::read_link(int directory, Name name, std::string& result) {
  return with_entry(directory, name, [&](StagingArea& in, NodeId node) {
    result = in.read_link(node);
    return 0;
  });
}

int64_t BucketStorage::read(int fd, uint64_t offset, std::span<char> buffer) {
  const Entry entry = entry_of(fd);
  return entry.area != nullptr ? static_cast<int64_t>(entry.area->read(entry.node, offset, buffer)) : -EISDIR;
}

int64_t BucketStorage::write(int fd, uint64_t offset, std::string_view bytes) {
  const Entry entry = entry_of(fd);
  if (entry.area == nullptr) return -EISDIR;
  const Clock::time_point start = Clock::now();
  entry.area->write(entry.node, offset, bytes);
  if (bytes.size() >= tuning::min_unbundled_write)
    target_.record_request(CallKind::large_data, static_cast<double>(bytes.size()), since(start));
  return static_cast<int64_t>(bytes.size());
}

int64_t BucketStorage::seek(int fd, uint64_t offset, int whence) {
  const Entry entry = entry_of(fd);
  if (entry.area == nullptr) return -EINVAL;
  const std::optional<uint64_t> found = entry.area->seek(entry.node, offset, whence);
  return found ? static_cast<int64_t>(*found) : -ENXIO;
}

int BucketStorage::truncate(int fd, uint64_t size) {
  return with_entry(fd, "", [&](StagingArea& in, NodeId node) {
    in.truncate(node, size);
    return 0;
  });
}

int BucketStorage::punch_hole(int fd, uint64_t offset, uint64_t length) {
  return with_entry(fd, "", [&](StagingArea& in, NodeId node) {
    in.punch_hole(node, {offset, length});
    return 0;
  });
}

int BucketStorage::make_directory(int directory, Name name, uint32_t permissions) {
  const std::optional<std::string_view> id = transaction_id_of(name);
  if (entry_of(directory).area != nullptr || !id || name != manifest_directory_name(*id))
    return create(directory, name, S_IFDIR | permissions);
  unloaded_area(*id).begin();
  return 0;
}

int BucketStorage::make_symlink(int directory, Name name, const std::string& text) {
  return create(directory, name, S_IFLNK | ACCESSPERMS, 0, text);
}

int BucketStorage::make_special(int directory, Name name, uint32_t mode, uint64_t device) {
  return create(directory, name, mode, device);
}

int BucketStorage::rename(int directory, Name name, int new_directory, Name new_name) {
  return with_entry(directory, name, [&](StagingArea& in, NodeId node) {
    const Entry parent = parent_of(new_directory, new_name);
    if (parent.area != &in) return -EXDEV;
    in.rename(node, parent.node, new_name);
    return 0;
  });
}

int BucketStorage::unlink(int directory, Name name) {
  return with_entry(directory, name, [&](StagingArea& in, NodeId node) {
    if (in.stat(node).is_directory()) return -EISDIR;
    in.remove(node);
    return 0;
  });
}

int BucketStorage::remove_directory(int directory, Name name) {
  return with_entry(directory, name, [&](StagingArea& in, NodeId node) {
    if (!in.stat(node).is_directory()) return -ENOTDIR;
    in.remove(node);
    return 0;
  });
}

int BucketStorage::set_permissions(int directory, Name name, uint32_t permissions) {
  return with_entry(directory, name, [&](StagingArea& in, NodeId node) {
    in.set_permissions(node, permissions);
    return 0;
  });
}

// MetadataHandle::apply_if_permitted() warns that the owner is not kept.
int BucketStorage::set_owner(int /*directory*/, Name /*name*/, std::optional<uint32_t> /*uid*/,
                             std::optional<uint32_t> /*gid*/) {
  return -EPERM;
}

int BucketStorage::set_times(int directory, Name name, std::optional<Timestamp> accessed,
                             std::optional<Timestamp> modified) {
  return with_entry(directory, name, [&](StagingArea& in, NodeId node) {
    if (modified || !accessed) in.set_time(node, modified.value_or(Timestamp::now()));
    return 0;
  });
}

}  // namespace canny::s3
