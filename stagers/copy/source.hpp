// The entries that a copy read, remembered so that it can tell whether they are still the same.
#pragma once

#include <deque>
#include <string>

#include "txn/base/attributes.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// Immutable, so any thread may use it. It holds no descriptor: a tree of any depth needs only a few.
class SourceEntry {
 public:
  // One with no parent has its whole path as its name.
  SourceEntry(const SourceEntry* parent, std::string name, const Attributes& attributes);

  [[nodiscard]] const SourceEntry* parent() const { return parent_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::string path() const;
  [[nodiscard]] bool is_directory() const { return S_ISDIR(mode_); }

  // For a directory, only whether it is the same one.
  [[nodiscard]] bool is_unchanged(const Attributes& now) const;
  // A file or directory, for reading. Throws IoError if it is gone or has changed.
  [[nodiscard]] Descriptor open() const;

 private:
  const SourceEntry* parent_;
  std::string name_;
  uint64_t inode_;
  uint64_t size_;
  Timestamp modified_;
  Timestamp changed_;
  uint32_t mode_;
  uint32_t links_;
};

// Parents come before their children, and no entry ever moves.
using SourceTree = std::deque<SourceEntry>;

// The `user.*` attributes of a file or directory. Others belong to its file system or its permissions.
XattrChanges user_xattrs(const Descriptor& directory, const std::string& name);

}  // namespace canny
