#include "txn/base/paths.hpp"

#include <algorithm>
#include <boost/filesystem/operations.hpp>

#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"

namespace canny {

Path resolve(const Path& path) {
  const activity::WatchedCall watched;
  if (path.empty()) throw Error(ErrorKind::usage, "a directory's name is empty");
  boost::system::error_code error;
  Path resolved = path.is_absolute() ? Path("/") : boost::filesystem::current_path(error);
  if (error) throw IoError(error.value(), "find", "the working directory");
  for (const Path& component : path.relative_path()) {
    if (component.empty() || component == ".") continue;
    if (component == "..") {
      if (resolved.has_relative_path()) resolved.remove_filename();
      continue;
    }
    resolved /= component;
    if (!boost::filesystem::is_symlink(boost::filesystem::symlink_status(resolved, error))) continue;
    const Path real = boost::filesystem::canonical(resolved, error);
    if (error) throw IoError(error.value(), "follow the symlink", resolved.string());
    resolved = real;
  }
  return resolved;
}

bool is_within(const Path& path, const Path& directory) {
  return std::mismatch(directory.begin(), directory.end(), path.begin(), path.end()).first == directory.end();
}

bool is_within_any(const Path& path, const std::vector<Path>& directories) {
  return std::ranges::any_of(directories, [&](const Path& directory) { return is_within(path, directory); });
}

}  // namespace canny
