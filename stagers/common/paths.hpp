// Paths of any length, as the tools take them from users and archives.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// The names between the slashes, `.` and `..` included. They point into the path.
std::vector<std::string_view> components(std::string_view path);

// The last of them, or nothing for `/`.
std::string_view last_component(std::string_view path);

// As open(2), but the path may be longer than PATH_MAX. On failure it is empty, and errno says why.
Descriptor open_long_path(std::string_view path, int flags);

// The directory in which the path begins, for the calls that take a descriptor and a name.
Descriptor start_of(const std::string& path);

// Nothing if there is no such entry. Other failures throw. `flags` are those of fstatat(2).
std::optional<struct stat> look_at(const std::string& path, int flags);

// Absolute and free of symlinks. Throws unless it is a directory.
Path real_directory(const Path& path);

// A directory that may not exist yet, split into a transaction's target and the rest.
struct Destination {
  Path target;
  std::vector<std::string> below;

  static Destination find(const Path& directory);
  [[nodiscard]] Path path() const;
};

}  // namespace canny
