#include "stagers/common/paths.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <boost/filesystem/operations.hpp>
#include <cerrno>
#include <climits>

#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

bool is_writable(const Path& directory) { return ::access(directory.c_str(), W_OK | X_OK) == 0; }

// Returns true if the user's own directory is read-only and its parent is writable. Such a directory cannot
// hold a manifest, so the parent must be the target.
bool needs_parent_as_target(const Path& directory) {
  if (is_writable(directory) || errno != EACCES || directory == "/") return false;
  const auto found = stat_if_exists(directory.string(), 0);
  return found && found->st_uid == ::geteuid() && is_writable(directory.parent_path());
}

}  // namespace

std::vector<std::string_view> components(std::string_view path) {
  std::vector<std::string_view> names;
  while (!path.empty()) {
    const size_t length = std::min(path.find('/'), path.size());
    if (length > 0) names.push_back(path.substr(0, length));
    path.remove_prefix(std::min(length + 1, path.size()));
  }
  return names;
}

std::string_view last_component(std::string_view path) {
  const auto names = components(path);
  return names.empty() ? std::string_view() : names.back();
}

Descriptor open_long_path(std::string_view path, int flags) {
  Descriptor directory;
  const auto open_below = [&](std::string_view relative, int open_flags) {
    return Descriptor(::openat(directory ? directory.get() : AT_FDCWD, std::string(relative).c_str(),
                               open_flags | O_CLOEXEC));
  };
  while (path.size() >= PATH_MAX) {
    const size_t cut = std::min(path.rfind('/', PATH_MAX - 1), path.size() - 1);
    directory = open_below(path.substr(0, cut), O_PATH | O_DIRECTORY);
    if (!directory) return {};
    path.remove_prefix(std::min(path.find_first_not_of('/', cut), path.size()));
  }
  return open_below(path, flags);
}

Descriptor open_start_directory(const std::string& path) {
  Descriptor start(::open(path.starts_with('/') ? "/" : ".", O_PATH | O_CLOEXEC));
  if (!start) throw IoError(errno, "look at", path);
  return start;
}

std::optional<struct stat> stat_if_exists(const std::string& path, int flags) {
  const activity::WatchedCall watched;
  struct stat found {};
  if (::fstatat(AT_FDCWD, path.c_str(), &found, flags) == 0) return found;
  if (errno == ENOENT) return std::nullopt;
  throw IoError(errno, "look at", path);
}

Path canonical_directory(const Path& path) {
  const activity::WatchedCall watched;
  boost::system::error_code error;
  Path real = boost::filesystem::canonical(path, error);
  if (error) throw IoError(error.value(), "enter", path.string());
  if (!boost::filesystem::is_directory(real, error)) throw IoError(ENOTDIR, "enter", path.string());
  return real;
}

Destination Destination::find(const Path& directory) {
  if (is_object_url(directory.native())) return {resolve_target(directory), {}};
  require_local_path(directory.native());
  const activity::WatchedCall watched;
  Destination found{canonical_directory(directory.is_absolute() ? "/" : "."), {}};
  for (const std::string_view view : components(directory.string())) {
    const std::string name(view);
    if (name == ".") continue;
    if (found.below.empty() && stat_if_exists((found.target / name).string(), AT_SYMLINK_NOFOLLOW)) {
      found.target = canonical_directory(found.target / name);
    } else if (name == ".." && !found.below.empty()) {
      found.below.pop_back();
    } else {
      found.below.push_back(name);
    }
  }
  if (found.below.empty() && needs_parent_as_target(found.target)) {
    return {found.target.parent_path(), {found.target.filename().string()}};
  }
  return found;
}

Path Destination::path() const {
  Path whole = target;
  for (const std::string& name : below) whole /= name;
  return whole;
}

}  // namespace canny
