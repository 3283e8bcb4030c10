#include "stagers/copy/source.hpp"

#include <fcntl.h>

#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>
#include <utility>
#include <vector>

#include "stagers/common/file_queries.hpp"
#include "stagers/common/paths.hpp"
#include "txn/base/error.hpp"
#include "txn/storage/storage.hpp"

namespace canny {

SourceEntry::SourceEntry(const SourceEntry* parent, std::string name, const Attributes& attributes)
    : parent_(parent),
      name_(std::move(name)),
      inode_number_(attributes.inode_number),
      size_(attributes.size),
      modified_(attributes.modified),
      changed_(attributes.changed),
      mode_(attributes.mode),
      links_(attributes.links) {}

std::string SourceEntry::path() const {
  std::vector<const SourceEntry*> chain;
  for (const SourceEntry* entry = this; entry != nullptr; entry = entry->parent_) chain.push_back(entry);
  std::string path;
  for (const SourceEntry* entry : boost::adaptors::reverse(chain)) {
    if (!path.empty() && !path.ends_with('/')) path += '/';
    path += entry->name_;
  }
  return path;
}

bool SourceEntry::is_unchanged(const Attributes& current) const {
  if (current.inode_number != inode_number_ || current.type() != (mode_ & S_IFMT)) return false;
  if (current.is_directory()) return true;
  // Adding or removing another hard link also updates the change time. So a new change time is ignored if the
  // link count differs too.
  return current.size == size_ && current.modified == modified_ &&
         (current.changed == changed_ || current.links != links_);
}

Descriptor SourceEntry::open_as(const std::string& whole) const {
  // O_NONBLOCK keeps the call from hanging if a FIFO has replaced the file.
  Descriptor opened = open_long_path(whole, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  if (!opened) throw IoError(errno, "read", whole);
  if (!is_unchanged(stat_at(opened, "", whole))) {
    throw IoError(ESTALE, "copy", whole,
                  "it changed during the copy: stop what writes to it, and copy again");
  }
  return opened;
}

XattrChanges user_xattrs(const Descriptor& directory, const std::string& name) {
  XattrChanges xattrs;
  std::vector<std::string> keys;
  // As with cp -a, extended attributes that cannot be read do not fail the copy.
  if (Storage::real().list_xattrs(directory.get(), name, keys) < 0) return xattrs;
  for (const std::string& key : keys) {
    std::string value;
    if (key.starts_with("user.") && Storage::real().get_xattr(directory.get(), name, key, value) >= 0) {
      xattrs.emplace(key, std::move(value));
    }
  }
  return xattrs;
}

}  // namespace canny
