// Resolves the paths of members. This code keeps every extracted entry inside the destination.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stagers/common/tree_builder.hpp"

namespace canny {

// The resolver follows a symlink only while the symlink stays inside the destination, and throws BadArchive
// otherwise. This holds for old symlinks and for symlinks from the archive. The resolver works on the sink's
// inodes and not on paths, so a concurrent change on the target cannot redirect it.
class PathResolver {
 public:
  using Names = std::span<const std::string_view>;

  // The resolver calls `before_mkdir` before it creates each directory.
  PathResolver(TreeBuilder& builder, InodeId destination, std::function<void()> before_mkdir);

  // Returns the directory that the names lead to from the destination, and creates missing directories. No
  // name may be `.` or `..`.
  InodeId make_directories(Names names);
  // Returns the entry that the names lead to, if it exists. It does not follow a symlink in the last name,
  // and creates nothing.
  std::optional<InodeInfo> find(Names names);
  // Clears the cached path. Call it when a directory or a symlink is replaced.
  void clear_cache() { cached_path_.clear(); }

 private:
  struct Step {
    std::string name;
    InodeId directory;
  };

  InodeId enter(const TreeLocation& location);
  InodeId follow(const TreeLocation& link);

  TreeBuilder& builder_;
  InodeId destination_;
  std::function<void()> before_mkdir_;
  // The previous path is cached, because the next path usually shares most of it.
  std::vector<Step> cached_path_;
};

}  // namespace canny
