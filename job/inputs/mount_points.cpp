#include "job/inputs/mount_points.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <array>
#include <cerrno>
#include <functional>

#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

// The plugin covers only a directory that the user may write to.
uint32_t mode_of_mount_point(const Input& input) {
  return input.is_directory ? S_IFDIR | S_IRWXU : S_IFREG | S_IRUSR | S_IWUSR;
}

// The descriptors have O_PATH, because the job may take away the permission to read.
std::string proc_path_of(const Descriptor& opened) { return fmt::format("/proc/self/fd/{}", opened.get()); }

Descriptor open_directory(int parent, const std::string& name) {
  Descriptor opened(::openat(parent, name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!opened) throw IoError(errno, "make a mount point in", name);
  return opened;
}

// Runs a system call that adds or removes an entry, even in a read-only directory, and restores the
// directory's mode and times. Returns 0 or the call's errno.
int change_unnoticed(const Descriptor& directory, const std::function<int()>& call) {
  const activity::WatchedCall watched;
  const std::string path = proc_path_of(directory);
  struct stat before {};
  if (::fstat(directory.get(), &before) != 0) return errno;
  const bool is_unlocked = (before.st_mode & S_IRWXU) != S_IRWXU &&
                           ::chmod(path.c_str(), (before.st_mode & ALLPERMS) | S_IRWXU) == 0;
  const int error = call() == 0 ? 0 : errno;
  if (is_unlocked) ::chmod(path.c_str(), before.st_mode & ALLPERMS);
  const std::array<timespec, 2> times{before.st_atim, before.st_mtim};
  if (error == 0) ::utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
  return error;
}

// The umask does not apply in a directory with a default ACL.
uint32_t mode_of_new_directory(const Descriptor& parent, uint32_t umask) {
  const bool has_default_acl =
      ::getxattr(proc_path_of(parent).c_str(), "system.posix_acl_default", nullptr, 0) > 0;
  return S_IFDIR | (has_default_acl ? ACCESSPERMS : ACCESSPERMS & ~umask);
}

}  // namespace

void add_mount_points(Workspace& workspace, const std::vector<Input>& inputs, const Path& target,
                      uint32_t umask) {
  const auto find_or_add = [&](InodeId directory, const Path& name, const NewInode& what) {
    const std::optional<InodeInfo> found = workspace.lookup(directory, name.native());
    return found ? found->id : workspace.add_placeholder(directory, name.native(), what);
  };
  for (const Input& input : inputs) {
    if (!is_within(input.place, target)) continue;
    InodeId directory = root_inode;
    for (const Path& name : input.place.lexically_relative(target).parent_path())
      directory = find_or_add(directory, name, {S_IFDIR | ACCESSPERMS, umask});
    find_or_add(directory, input.place.filename(), {mode_of_mount_point(input)});
  }
}

DirectoryMountPoints::DirectoryMountPoints(int directory, const std::vector<Input>& inputs,
                                           const Path& target, uint32_t umask) {
  for (const Input& input : inputs) {
    if (!is_within(input.place, target)) continue;
    Descriptor parent = open_directory(directory, ".");
    for (const Path& name : input.place.lexically_relative(target).parent_path()) {
      make_if_missing(parent, name.native(), mode_of_new_directory(parent, umask));
      parent = open_directory(parent.get(), name.native());
    }
    make_if_missing(parent, input.place.filename().native(), mode_of_mount_point(input));
  }
}

void DirectoryMountPoints::make_if_missing(const Descriptor& parent, const std::string& name, uint32_t mode) {
  if (struct stat status{}; ::fstatat(parent.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) return;
  const int error = change_unnoticed(parent, [&] {
    return S_ISDIR(mode) ? ::mkdirat(parent.get(), name.c_str(), mode & ALLPERMS)
                         : ::mknodat(parent.get(), name.c_str(), mode, 0);
  });
  if (error != 0) throw IoError(error, "make the mount point", name);
  made_.push_back({open_directory(parent.get(), "."), name, S_ISDIR(mode)});
}

DirectoryMountPoints::~DirectoryMountPoints() {
  try {
    remove();
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
}

void DirectoryMountPoints::remove() {
  for (; !made_.empty(); made_.pop_back()) {
    const MadeEntry& made = made_.back();
    const int error = change_unnoticed(made.parent, [&] {
      return ::unlinkat(made.parent.get(), made.name.c_str(), made.is_directory ? AT_REMOVEDIR : 0);
    });
    // The job may have filled a directory that was made for a mount point, renamed it, or reused its name.
    if (error != 0 && error != ENOTEMPTY && error != EEXIST && error != ENOENT && error != ENOTDIR)
      throw IoError(error, "remove the mount point", made.name);
  }
}

}  // namespace canny
