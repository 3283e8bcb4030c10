// Functions for the paths that users and archives give to the tools. These paths can have any length.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// Splits a path at its slashes. The result includes `.` and `..` but no empty names, and points into `path`.
std::vector<std::string_view> components(std::string_view path);

// Returns the last name in the path, or an empty string if the path has no name, as `/` does.
std::string_view last_component(std::string_view path);

// Works like open(2), but the path may be longer than PATH_MAX. On failure it returns an empty descriptor and
// sets errno.
Descriptor open_long_path(std::string_view path, int flags);

// Opens `/` for an absolute path, and the working directory for a relative path. The result is for calls that
// take a directory descriptor and a name.
Descriptor open_start_directory(const std::string& path);

// Returns the status of the entry, or nullopt if it does not exist. Other failures throw IoError. `flags` are
// those of fstatat(2).
std::optional<struct stat> stat_if_exists(const std::string& path, int flags);

// Returns the absolute path of a directory, with all symlinks resolved. Throws IoError unless the path leads
// to a directory.
Path canonical_directory(const Path& path);

// The directory that a tool writes to, which may not exist yet. For example, if the user names /proj/a/b and
// only /proj exists, then `target` is /proj and `below` is {"a", "b"}.
struct Destination {
  Path target;                     // The transaction's target, which is a directory that exists.
  std::vector<std::string> below;  // The names that lead from the target to the destination.

  // Chooses the deepest directory that exists as the target. If the destination exists but the user has made
  // it read-only, its parent becomes the target, provided that the parent is writable. A URL in S3 is the
  // target itself.
  static Destination find(const Path& directory);
  // Returns the absolute path of the destination.
  [[nodiscard]] Path path() const;
};

}  // namespace canny
