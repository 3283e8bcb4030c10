// Remembers the source entries that a copy has read, so that canny can tell later whether they have changed.
#pragma once

#include <sys/stat.h>

#include <deque>
#include <string>

#include "txn/base/attributes.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// A source entry is immutable, so any thread may use it. It holds no file descriptor, so a tree of any depth
// needs only a few descriptors.
class SourceEntry {
 public:
  // For an operand, `parent` is null and `name` is the whole path.
  SourceEntry(const SourceEntry* parent, std::string name, const Attributes& attributes);

  [[nodiscard]] const SourceEntry* parent() const { return parent_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::string path() const;
  [[nodiscard]] bool is_directory() const { return S_ISDIR(mode_); }

  // Returns true if `current` shows the same inode, unmodified. For a directory, it checks only that the
  // inode is the same.
  [[nodiscard]] bool is_unchanged(const Attributes& current) const;
  // Opens the file or directory for reading. Throws IoError if it no longer exists or has changed.
  [[nodiscard]] Descriptor open() const { return open_as(path()); }
  // Does the same through another path to this entry.
  [[nodiscard]] Descriptor open_as(const std::string& whole) const;

 private:
  const SourceEntry* parent_;
  std::string name_;
  uint64_t inode_number_;
  uint64_t size_;
  Timestamp modified_;
  Timestamp changed_;
  uint32_t mode_;
  uint32_t links_;
};

// Each parent comes before its children. A deque never moves its elements, so pointers to them stay valid.
using SourceTree = std::deque<SourceEntry>;

// Returns the `user.*` extended attributes of a file or directory. The other namespaces are not copied,
// because they belong to the source's file system or its permissions.
XattrChanges user_xattrs(const Descriptor& directory, const std::string& name);

}  // namespace canny
