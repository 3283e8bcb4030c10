// Lists everything in a shared directory. The scan handles one level of the tree at a time, in parallel.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/base/basics.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/records.hpp"
#include "txn/storage/directory_cache.hpp"

namespace canny {

// This is the shared directory's id in the manifest. The ids of its entries follow it.
constexpr InodeId shared_directory_inode = root_inode + 1;

struct ScannedEntry {
  size_t parent = 0;  // This and `top` are indices into SharedDirectoryScan::entries().
  size_t top = 0;     // This is the top-level entry that contains this entry, or is this entry.
  std::string name;
  Attributes attributes;  // The mode is 0 if the entry has disappeared or is inaccessible.
};

class SharedDirectoryScan {
 public:
  enum class Syncing { no, yes };

  // The constructor runs the whole scan. With Syncing::yes, it also syncs each file and directory.
  SharedDirectoryScan(OpenTarget& target, const DirectoryRef& shared, Syncing syncing);

  // The first entry is the shared directory itself, and its top-level entries come next.
  [[nodiscard]] const std::deque<ScannedEntry>& entries() const { return entries_; }
  [[nodiscard]] std::string path_of(size_t index) const;
  [[nodiscard]] std::vector<OutputRecord> records(const std::string& transaction) const;

 private:
  DirectoryRef open(size_t index);
  void if_accessible(const std::function<void()>& action) const;
  void list(size_t begin, size_t end);
  void stat_and_sync(size_t index);

  OpenTarget& target_;
  const Syncing syncing_;
  DirectoryCache cache_;
  std::deque<ScannedEntry> entries_{ScannedEntry{}};
};

}  // namespace canny
