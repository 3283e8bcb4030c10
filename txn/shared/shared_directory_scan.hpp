// Finds all that a stage holds, a level at a time and in parallel.
#pragma once

#include <deque>
#include <functional>

#include "txn/exec/open_target.hpp"
#include "txn/format/records.hpp"

namespace canny {

// The stage's id in the manifest. Those of its entries follow.
constexpr InodeId shared_directory_inode = root_inode + 1;

struct ScannedEntry {
  size_t parent = 0;
  size_t top = 0;  // the entry of the stage that it is, or lies in
  std::string name;
  Attributes attributes;  // with no mode if it has gone
};

class SharedDirectoryScan {
 public:
  enum class Syncing { no, yes };

  SharedDirectoryScan(OpenTarget& target, const DirectoryRef& stage, Syncing syncing);

  // The first is the stage itself, and its own entries come next.
  [[nodiscard]] const std::deque<ScannedEntry>& entries() const { return entries_; }
  [[nodiscard]] std::string path_of(size_t index) const;
  [[nodiscard]] std::vector<OutputRecord> records(const std::string& transaction) const;

 private:
  DirectoryRef open(size_t index);
  void if_accessible(const std::function<void()>& action) const;
  void list(size_t begin, size_t end);
  void examine(size_t index);

  OpenTarget& target_;
  const Syncing syncing_;
  DirectoryCache cache_;
  std::deque<ScannedEntry> entries_{ScannedEntry{}};
};

}  // namespace canny
