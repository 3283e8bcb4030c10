#include "txn/storage/storage.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/limits.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "txn/base/activity.hpp"

namespace canny {
namespace {

template <class Call>
auto uninterrupted(Call call) {
  const activity::WatchedCall watched;
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result < 0 ? -errno : result;
}

// The xattr calls have no *at form.
std::string proc_path(int directory, const std::string& name) {
  return fmt::format("/proc/self/fd/{}/{}", directory, name);
}

// Most values are short, so a small buffer saves the call that asks for the size.
template <class Call>
int read_sized(std::string& result, Call call) {
  for (const size_t size : {size_t{512}, size_t{XATTR_SIZE_MAX}}) {
    result.resize(size);
    const ssize_t length = uninterrupted([&] { return call(result.data(), size); });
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
  static Storage storage;
  return storage;
}

int Storage::open(int directory, Name name, int flags, uint32_t permissions) {
  return uninterrupted([&] {
    return ::openat(directory, name.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY, permissions);
  });
}

int Storage::duplicate(int fd) {
  return uninterrupted([&] { return ::fcntl(fd, F_DUPFD_CLOEXEC, 0); });
}

int Storage::close(int fd) {
  const activity::WatchedCall watched;
  return ::close(fd) < 0 ? -errno : 0;
}

int Storage::sync(int fd) {
  return uninterrupted([&] { return ::fsync(fd); });
}

int Storage::sync_file_system(int fd) {
  return uninterrupted([&] { return ::syncfs(fd); });
}

int Storage::stat(int directory, Name name, Freshness freshness, Attributes& result) {
  int flags = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;
  if (freshness == Freshness::fresh) flags |= AT_STATX_FORCE_SYNC;
  if (freshness == Freshness::cached_only) flags |= AT_STATX_DONT_SYNC;
  struct statx status {};
  const int error =
      uninterrupted([&] { return ::statx(directory, name.c_str(), flags, STATX_BASIC_STATS, &status); });
  if (error == 0) result = attributes_from(status);
  return error;
}

int Storage::stat_file_system(int fd, struct statvfs& result) {
  return uninterrupted([&] { return ::fstatvfs(fd, &result); });
}

int Storage::access(int directory, Name name, int how) {
  return uninterrupted([&] { return ::faccessat(directory, name.c_str(), how, AT_EACCESS); });
}

int Storage::list(int fd, std::vector<DirectoryItem>& result) {
  std::vector<char> buffer(64 * kib);
  for (;;) {
    const ssize_t filled = uninterrupted([&] { return ::getdents64(fd, buffer.data(), buffer.size()); });
    if (filled <= 0) return static_cast<int>(filled);
    for (ssize_t at = 0; at < filled;) {
      const auto* item = reinterpret_cast<const dirent64*>(buffer.data() + at);
      const std::string_view name = static_cast<const char*>(item->d_name);
      if (name != "." && name != "..") result.push_back({std::string(name), uint32_t{item->d_type} << 12U});
      at += item->d_reclen;
    }
  }
}

int Storage::read_link(int directory, Name name, std::string& result) {
  std::array<char, PATH_MAX> text{};
  const ssize_t length =
      uninterrupted([&] { return ::readlinkat(directory, name.c_str(), text.data(), text.size()); });
  if (length < 0) return static_cast<int>(length);
  result.assign(text.data(), static_cast<size_t>(length));
  return 0;
}

int64_t Storage::read(int fd, uint64_t offset, std::span<char> buffer) {
  return uninterrupted([&] { return ::pread(fd, buffer.data(), buffer.size(), static_cast<off_t>(offset)); });
}

int64_t Storage::write(int fd, uint64_t offset, std::string_view bytes) {
  return uninterrupted([&] { return ::pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset)); });
}

int64_t Storage::seek(int fd, uint64_t offset, int whence) {
  return uninterrupted([&] { return ::lseek(fd, static_cast<off_t>(offset), whence); });
}

int Storage::truncate(int fd, uint64_t size) {
  return uninterrupted([&] { return ::ftruncate(fd, static_cast<off_t>(size)); });
}

int Storage::punch(int fd, uint64_t offset, uint64_t length) {
  return uninterrupted([&] {
    return ::fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                       static_cast<off_t>(length));
  });
}

int Storage::make_directory(int directory, Name name, uint32_t permissions) {
  return uninterrupted([&] { return ::mkdirat(directory, name.c_str(), permissions); });
}

int Storage::make_symlink(int directory, Name name, const std::string& text) {
  return uninterrupted([&] { return ::symlinkat(text.c_str(), directory, name.c_str()); });
}

int Storage::make_special(int directory, Name name, uint32_t mode, uint64_t device) {
  return uninterrupted([&] { return ::mknodat(directory, name.c_str(), mode, device); });
}

int Storage::link(int directory, Name name, int new_directory, Name new_name) {
  return uninterrupted([&] { return ::linkat(directory, name.c_str(), new_directory, new_name.c_str(), 0); });
}

int Storage::rename(int directory, Name name, int new_directory, Name new_name) {
  return uninterrupted([&] { return ::renameat(directory, name.c_str(), new_directory, new_name.c_str()); });
}

int Storage::unlink(int directory, Name name) {
  return uninterrupted([&] { return ::unlinkat(directory, name.c_str(), 0); });
}

int Storage::remove_directory(int directory, Name name) {
  return uninterrupted([&] { return ::unlinkat(directory, name.c_str(), AT_REMOVEDIR); });
}

int Storage::set_permissions(int directory, Name name, uint32_t permissions) {
  return uninterrupted([&] {
    return name.empty() ? ::fchmod(directory, permissions)
                        : ::fchmodat(directory, name.c_str(), permissions, AT_SYMLINK_NOFOLLOW);
  });
}

int Storage::set_owner(int directory, Name name, std::optional<uint32_t> uid, std::optional<uint32_t> gid) {
  return uninterrupted([&] {
    return ::fchownat(directory, name.c_str(), uid.value_or(-1), gid.value_or(-1),
                      AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
  });
}

int Storage::set_times(int directory, Name name, std::optional<Timestamp> accessed,
                       std::optional<Timestamp> modified) {
  const timespec otherwise{0, accessed || modified ? UTIME_OMIT : UTIME_NOW};
  const std::array times{accessed ? accessed->to_timespec() : otherwise,
                         modified ? modified->to_timespec() : otherwise};
  return uninterrupted([&] {
    return name.empty() ? ::futimens(directory, times.data())
                        : ::utimensat(directory, name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
  });
}

int Storage::list_xattrs(int directory, Name name, std::vector<std::string>& result) {
  std::string keys;
  const int error = read_sized(keys, [&](char* buffer, size_t size) {
    return name.empty() ? ::flistxattr(directory, buffer, size)
                        : ::llistxattr(proc_path(directory, name).c_str(), buffer, size);
  });
  for (size_t at = 0; at < keys.size(); at += result.back().size() + 1) result.emplace_back(&keys[at]);
  return error;
}

int Storage::get_xattr(int directory, Name name, const std::string& key, std::string& result) {
  return read_sized(result, [&](char* buffer, size_t size) {
    return name.empty() ? ::fgetxattr(directory, key.c_str(), buffer, size)
                        : ::lgetxattr(proc_path(directory, name).c_str(), key.c_str(), buffer, size);
  });
}

int Storage::set_xattr(int directory, Name name, const std::string& key,
                       const std::optional<std::string>& value) {
  return uninterrupted([&] {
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
