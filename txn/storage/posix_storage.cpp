#include "txn/storage/posix_storage.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {
namespace {

// Makes a system call, and repeats it while a signal interrupts it. Returns its result, or a negative errno.
template <class Call>
auto watched_call(Call call) {
  const activity::WatchedCall watched;
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result < 0 ? -errno : result;
}

// The system calls for extended attributes cannot take a directory descriptor, so they need a path through
// /proc.
std::string proc_path(int directory, const std::string& name) {
  return fmt::format("/proc/self/fd/{}/{}", directory, name);
}

// Reads the value of an extended attribute, or a list of their names, with `call(buffer, size)`. Most results
// are short, so trying a small buffer first saves the call that asks for the size.
template <class Call>
int read_xattr_data(std::string& result, Call call) {
  for (const size_t size : {tuning::initial_xattr_buffer_size, size_t{XATTR_SIZE_MAX}}) {
    result.resize(size);
    const ssize_t length = watched_call([&] { return call(result.data(), size); });
    if (length == -ERANGE) continue;
    result.resize(length < 0 ? 0 : static_cast<size_t>(length));
    return length < 0 ? static_cast<int>(length) : 0;
  }
  return -ERANGE;
}

Attributes attributes_from(const struct statx& status) {
  const bool is_device = S_ISCHR(status.stx_mode) || S_ISBLK(status.stx_mode);
  const auto time = [](const statx_timestamp& stamp) { return Timestamp{stamp.tv_sec, stamp.tv_nsec}; };
  return {.inode_number = status.stx_ino,
          .size = status.stx_size,
          .blocks = status.stx_blocks,
          .device = is_device ? makedev(status.stx_rdev_major, status.stx_rdev_minor)
                              : makedev(status.stx_dev_major, status.stx_dev_minor),
          .mode = status.stx_mode,
          .links = status.stx_nlink,
          .uid = status.stx_uid,
          .gid = status.stx_gid,
          .accessed = time(status.stx_atime),
          .modified = time(status.stx_mtime),
          .changed = time(status.stx_ctime)};
}

}  // namespace

Storage& Storage::real() {
  // The object is never destroyed, because other threads may still be making calls while the process exits.
  static Storage* const storage = new PosixStorage;
  return *storage;
}

int PosixStorage::open(int directory, Name name, int flags, uint32_t permissions) {
  return watched_call([&] {
    return ::openat(directory, name.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY, permissions);
  });
}

int PosixStorage::duplicate(int fd) {
  return watched_call([&] { return ::fcntl(fd, F_DUPFD_CLOEXEC, 0); });
}

int PosixStorage::reopen(int fd, int access) {
  const std::string path = fmt::format("/proc/self/fd/{}", fd);
  return watched_call([&] { return ::open(path.c_str(), access | O_CLOEXEC); });
}

// Linux releases the descriptor even if close is interrupted, so the call must not be repeated.
int PosixStorage::close(int fd) {
  const activity::WatchedCall watched;
  return ::close(fd) < 0 ? -errno : 0;
}

int PosixStorage::sync(int fd) {
  return watched_call([&] { return ::fsync(fd); });
}

int PosixStorage::sync_file_system(int fd) {
  return watched_call([&] { return ::syncfs(fd); });
}

int PosixStorage::stat(int directory, Name name, Freshness freshness, Attributes& result) {
  int flags = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;
  if (freshness == Freshness::fresh) flags |= AT_STATX_FORCE_SYNC;
  if (freshness == Freshness::cached_only) flags |= AT_STATX_DONT_SYNC;
  struct statx status {};
  const int error =
      watched_call([&] { return ::statx(directory, name.c_str(), flags, STATX_BASIC_STATS, &status); });
  if (error == 0) result = attributes_from(status);
  return error;
}

int PosixStorage::stat_file_system(int fd, struct statvfs& result) {
  return watched_call([&] { return ::fstatvfs(fd, &result); });
}

int PosixStorage::file_system_type(int fd, uint64_t& result) {
  const activity::WatchedCall watched;
  struct statfs status {};
  if (::fstatfs(fd, &status) != 0) return -errno;
  result = static_cast<uint64_t>(status.f_type);
  return 0;
}

int PosixStorage::access(int directory, Name name, int how) {
  return watched_call([&] { return ::faccessat(directory, name.c_str(), how, AT_EACCESS); });
}

int PosixStorage::list(int fd, std::vector<DirectoryItem>& result) {
  std::vector<char> buffer(tuning::directory_listing_buffer_size);
  for (;;) {
    // glibc has a function for this call only since 2.30.
    const ssize_t filled =
        watched_call([&] { return ::syscall(SYS_getdents64, fd, buffer.data(), buffer.size()); });
    if (filled <= 0) return static_cast<int>(filled);
    for (ssize_t offset = 0; offset < filled;) {
      const auto* item = reinterpret_cast<const dirent64*>(buffer.data() + offset);
      const std::string_view name = static_cast<const char*>(item->d_name);
      if (name != "." && name != "..") result.push_back({std::string(name), DTTOIF(uint32_t{item->d_type})});
      offset += item->d_reclen;
    }
  }
}

int PosixStorage::read_link(int directory, Name name, std::string& result) {
  std::array<char, PATH_MAX> text{};
  const ssize_t length =
      watched_call([&] { return ::readlinkat(directory, name.c_str(), text.data(), text.size()); });
  if (length < 0) return static_cast<int>(length);
  result.assign(text.data(), static_cast<size_t>(length));
  return 0;
}

int64_t PosixStorage::read(int fd, uint64_t offset, std::span<char> buffer) {
  return watched_call([&] { return ::pread(fd, buffer.data(), buffer.size(), static_cast<off_t>(offset)); });
}

int64_t PosixStorage::write(int fd, uint64_t offset, std::string_view bytes) {
  return watched_call([&] { return ::pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset)); });
}

int64_t PosixStorage::seek(int fd, uint64_t offset, int whence) {
  return watched_call([&] { return ::lseek(fd, static_cast<off_t>(offset), whence); });
}

int PosixStorage::truncate(int fd, uint64_t size) {
  return watched_call([&] { return ::ftruncate(fd, static_cast<off_t>(size)); });
}

int PosixStorage::punch_hole(int fd, uint64_t offset, uint64_t length) {
  return watched_call([&] {
    return ::fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                       static_cast<off_t>(length));
  });
}

// This call must not use the flags that wait. With them it would consume the error of a lost write, and the
// next sync would not report that error.
void PosixStorage::start_writeback(int fd) {
  const activity::WatchedCall watched;
  ::sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
}

void PosixStorage::drop_cache(int fd, uint64_t offset, uint64_t length) {
  const activity::WatchedCall watched;
  ::posix_fadvise(fd, static_cast<off_t>(offset), static_cast<off_t>(length), POSIX_FADV_DONTNEED);
}

int PosixStorage::lock_range(int fd, int command, struct flock& range) {
  return watched_call([&] { return ::fcntl(fd, command, &range); });
}

int PosixStorage::lock_file(int fd, int how) {
  return watched_call([&] { return ::flock(fd, how); });
}

int PosixStorage::make_directory(int directory, Name name, uint32_t permissions) {
  return watched_call([&] { return ::mkdirat(directory, name.c_str(), permissions); });
}

int PosixStorage::make_symlink(int directory, Name name, const std::string& text) {
  return watched_call([&] { return ::symlinkat(text.c_str(), directory, name.c_str()); });
}

int PosixStorage::make_special(int directory, Name name, uint32_t mode, uint64_t device) {
  return watched_call([&] { return ::mknodat(directory, name.c_str(), mode, device); });
}

int PosixStorage::link(int directory, Name name, int new_directory, Name new_name) {
  return watched_call([&] { return ::linkat(directory, name.c_str(), new_directory, new_name.c_str(), 0); });
}

int PosixStorage::rename(int directory, Name name, int new_directory, Name new_name) {
  return watched_call([&] { return ::renameat(directory, name.c_str(), new_directory, new_name.c_str()); });
}

int PosixStorage::unlink(int directory, Name name) {
  return watched_call([&] { return ::unlinkat(directory, name.c_str(), 0); });
}

int PosixStorage::remove_directory(int directory, Name name) {
  return watched_call([&] { return ::unlinkat(directory, name.c_str(), AT_REMOVEDIR); });
}

int PosixStorage::set_permissions(int directory, Name name, uint32_t permissions) {
  if (name.empty()) return watched_call([&] { return ::fchmod(directory, permissions); });
  // Before glibc 2.32, fchmodat() refuses AT_SYMLINK_NOFOLLOW for every kind of entry.
  const int fd =
      watched_call([&] { return ::openat(directory, name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC); });
  if (fd < 0) return fd;
  const Descriptor entry(fd);
  struct statx status {};
  const int result =
      watched_call([&] { return ::statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status); });
  if (result < 0) return result;
  if (S_ISLNK(status.stx_mode)) return -EOPNOTSUPP;
  const std::string path = fmt::format("/proc/self/fd/{}", fd);
  return watched_call([&] { return ::chmod(path.c_str(), permissions); });
}

int PosixStorage::set_owner(int directory, Name name, std::optional<uint32_t> uid,
                            std::optional<uint32_t> gid) {
  return watched_call([&] {
    return ::fchownat(directory, name.c_str(), uid.value_or(-1), gid.value_or(-1),
                      AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
  });
}

int PosixStorage::set_times(int directory, Name name, std::optional<Timestamp> accessed,
                            std::optional<Timestamp> modified) {
  const timespec unspecified{0, accessed || modified ? UTIME_OMIT : UTIME_NOW};
  const std::array times{accessed ? accessed->to_timespec() : unspecified,
                         modified ? modified->to_timespec() : unspecified};
  return watched_call([&] {
    return name.empty() ? ::futimens(directory, times.data())
                        : ::utimensat(directory, name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
  });
}

int PosixStorage::list_xattrs(int directory, Name name, std::vector<std::string>& result) {
  std::string keys;
  const int error = read_xattr_data(keys, [&](char* buffer, size_t size) {
    return name.empty() ? ::flistxattr(directory, buffer, size)
                        : ::llistxattr(proc_path(directory, name).c_str(), buffer, size);
  });
  // Each name in the list ends with a null byte.
  for (size_t offset = 0; offset < keys.size(); offset += result.back().size() + 1)
    result.emplace_back(&keys[offset]);
  return error;
}

int PosixStorage::get_xattr(int directory, Name name, const std::string& key, std::string& result) {
  return read_xattr_data(result, [&](char* buffer, size_t size) {
    return name.empty() ? ::fgetxattr(directory, key.c_str(), buffer, size)
                        : ::lgetxattr(proc_path(directory, name).c_str(), key.c_str(), buffer, size);
  });
}

int PosixStorage::set_xattr(int directory, Name name, const std::string& key,
                            const std::optional<std::string>& value) {
  return watched_call([&] {
    if (name.empty()) {
      return value ? ::fsetxattr(directory, key.c_str(), value->data(), value->size(), 0)
                   : ::fremovexattr(directory, key.c_str());
    }
    const std::string path = proc_path(directory, name);
    return value ? ::lsetxattr(path.c_str(), key.c_str(), value->data(), value->size(), 0)
                 : ::lremovexattr(path.c_str(), key.c_str());
  });
}

}  // namespace canny
