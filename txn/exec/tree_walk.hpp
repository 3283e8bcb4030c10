// Parallel work on whole trees, of any depth and width. Neither follows a symlink or enters another file
// system.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "txn/exec/open_target.hpp"

namespace canny {

struct WalkRoot {
  // Called from any thread. Null if the directory is gone.
  std::function<DirectoryRef()> open_parent;
  uint64_t parent = 0;  // the same for all tops in one directory
  std::string name;
  uint32_t type = 0;  // 0 if unknown
};

struct WalkResult {
  size_t top = 0;    // an index into the tops
  std::string path;  // below the top; empty for the top itself
  int error = 0;

  [[nodiscard]] std::string path_from(const std::string& top_path) const {
    return path.empty() ? top_path : top_path + "/" + path;
  }
};

// What to do with a directory of the caller's whose mode forbids emptying it.
enum class ReadOnly { respect, override };

// Deletes what it can, and returns what it could not: the causes, not the directories above them.
std::vector<WalkResult> delete_trees(OpenTarget& target, const std::vector<WalkRoot>& tops,
                                     ReadOnly read_only);

// Returns the entries whose name matches, without looking below them. It skips what it may not read.
std::vector<WalkResult> search_trees(OpenTarget& target, const std::vector<WalkRoot>& tops,
                                     const std::function<bool(const std::string& name)>& matches);

}  // namespace canny
