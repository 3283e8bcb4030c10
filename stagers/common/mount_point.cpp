#include "stagers/common/mount_point.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <fstream>
#include <string>

#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

// This is STATX_ATTR_MOUNT_ROOT, which came with Linux 5.8.
constexpr uint64_t mount_root_attribute = 0x2000;

// Returns the line of /proc that names the mount on which the path lies.
std::string mount_id_of(const Path& path) {
  const Descriptor entry(::open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  if (!entry) throw IoError(errno, "find the mount of", path.native());
  std::ifstream fields("/proc/self/fdinfo/" + std::to_string(entry.get()));
  for (std::string line; std::getline(fields, line);) {
    if (line.starts_with("mnt_id:")) return line;
  }
  throw IoError(ENOTSUP, "find the mount of", path.native(), "mount /proc");
}

}  // namespace

bool is_mount_point(const Path& path) {
  struct statx status {};
  if (::statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, 0, &status) != 0) return false;
  if ((status.stx_attributes_mask & mount_root_attribute) != 0)
    return (status.stx_attributes & mount_root_attribute) != 0;
  return mount_id_of(path) != mount_id_of(path.parent_path());
}

Path mount_point_of(Path path) {
  while (path.has_relative_path() && !is_mount_point(path)) path = path.parent_path();
  return path;
}

}  // namespace canny
