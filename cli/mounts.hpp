// What the table of mounts says.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// The file system under a path, as the table of mounts names it. Unlike st_dev, it is the same on every node.
struct Mount {
  std::string type;
  std::string source;
  Path point;

  // In the order in which they were made. Reading the table asks no file system anything.
  static std::vector<Mount> all(const std::string& process = "self");

  // The path is resolved, and need not exist.
  static Mount under(const Path& path);

  // Fit to be a file's name.
  [[nodiscard]] std::string key() const;
};

// Where the view of a running job is mounted, if this resolved path lies in one. The path need not exist.
std::optional<Path> view_around(const Path& path);

// False if the process no longer has a view at this path, as after a rename or an automounter's expiry.
bool has_view_at(pid_t process, const Path& path);
// The same, for a view that lies below the path.
std::optional<Path> view_below(const Path& path);

}  // namespace canny
