// Reads the kernel's mount table, to identify file systems and to find the views of running jobs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// Describes one mount. Unlike st_dev, the type and source of a shared file system are the same on every node.
struct MountEntry {
  std::string type;
  std::string source;
  Path point;

  // Returns the mounts that the process sees, oldest first. Reading the table sends no request to any file
  // system, so it cannot hang on one.
  static std::vector<MountEntry> all(const std::string& process = "self");

  // Returns the mount that contains the path. The path must be resolved, but need not exist.
  static MountEntry containing(const Path& path);

  // Returns a string that identifies the file system and can be used as a file name.
  [[nodiscard]] std::string key() const;
};

// If the path lies inside the view of a running job, returns the mount point of that view. The path must be
// resolved, but need not exist.
std::optional<Path> view_containing(const Path& path);

// Returns false if the process no longer has a view at this path. That happens, for example, after the mount
// point is renamed or an automount expires.
bool has_view_at(pid_t process, const Path& path);
// This is the same for a mount of any type, such as a bind.
bool has_mount_at(pid_t process, const Path& path);
// Returns the mount point of a view that lies at or below the path, if there is one.
std::optional<Path> view_below(const Path& path);

// Returns the flags that statvfs() gives for the path. Throws IoError.
unsigned long mount_flags_of(const Path& path);

}  // namespace canny
