#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>

#include "txn/base/error.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

// Opening with O_PATH costs no round trip to the server, and needs no read permission.
constexpr int directory_flags = O_PATH | O_DIRECTORY;

bool has_type(const MetadataHandle& metadata, uint32_t type) {
  const auto found = metadata.find(Freshness::fresh);
  return found && found->type() == type;
}

FileSystem file_system_with_magic(uint64_t magic) {
  switch (magic) {
    case 0x6969: return FileSystem::nfs;
    case 0x0bd00bd0: return FileSystem::lustre;
    case 0x19830326: return FileSystem::beegfs;
    case 0x65735546: return FileSystem::fuse;
    default: return FileSystem::other;
  }
}

}  // namespace

Directory Directory::open(Storage& storage, const Path& path) {
  const int fd = storage.open(AT_FDCWD, path.native(), directory_flags, 0);
  if (fd < 0) throw IoError(-fd, "open", path.native());
  return {storage, fd, path.native()};
}

Directory Directory::reopen(Storage& through) const {
  const int copy = through.duplicate(fd());
  if (copy < 0) throw IoError(-copy, "open", name());
  return {through, copy, name(), file_system_};
}

std::vector<DirectoryItem> Directory::list() const {
  const int opened = storage().open(fd(), ".", O_RDONLY | O_DIRECTORY, 0);
  if (opened < 0) throw IoError(-opened, "list", name());
  const Handle readable(storage(), opened, name());
  std::vector<DirectoryItem> items;
  if (const int result = storage().list(readable.fd(), items); result < 0)
    throw IoError(-result, "list", name());
  return items;
}

std::optional<std::string> Directory::read_link(const std::string& entry) const {
  std::string text;
  const int result = storage().read_link(fd(), entry, text);
  if (result == -ENOENT) return std::nullopt;
  if (result < 0) throw IoError(-result, "read the link", entry);
  return text;
}

struct statvfs Directory::stat_file_system() const {
  struct statvfs status {};
  if (const int result = storage().stat_file_system(fd(), status); result < 0)
    throw IoError(-result, "look at", name());
  return status;
}

std::optional<Directory> Directory::find_directory(const std::string& entry) const {
  const int opened = storage().open(fd(), entry, directory_flags, 0);
  if (opened == -ENOENT || opened == -ENOTDIR || opened == -ELOOP) return std::nullopt;
  if (opened < 0) throw IoError(-opened, "open", entry);
  return Directory(storage(), opened, entry, file_system_);
}

FileSystem Directory::file_system() const {
  FileSystem type = file_system_->type;
  if (type == FileSystem::unknown) {
    uint64_t magic = 0;
    if (storage().file_system_type(fd(), magic) < 0) return FileSystem::unknown;
    type = file_system_with_magic(magic);
  }
  if (type == FileSystem::nfs) {
    // Callers leave out calls that do nothing on NFS, but that another file system mounted below it may need.
    Attributes attributes;
    if (storage().stat(fd(), "", Freshness::cached_only, attributes) < 0) return FileSystem::unknown;
    if (file_system_->type == FileSystem::unknown) file_system_->nfs_device = attributes.device;
    if (attributes.device != file_system_->nfs_device) return FileSystem::unknown;
  }
  file_system_->type = type;
  return type;
}

// The client of GlusterFS, which uses FUSE, caches a result for one second, and the kernel caches the
// client's result for another second. The cache of BeeGFS also expires by time. A probe from a single client
// cannot detect such a cache, so the type of the file system decides.
Duration Directory::cache_lifetime() const {
  const FileSystem type = file_system();
  const bool expires_by_time = type == FileSystem::fuse || type == FileSystem::beegfs;
  return std::chrono::milliseconds(expires_by_time ? 2100 : 0);
}

Directory Directory::open_directory(const std::string& entry) const {
  const int opened = storage().open(fd(), entry, directory_flags, 0);
  if (opened < 0) throw IoError(-opened, "open", entry);
  return {storage(), opened, entry, file_system_};
}

File Directory::open_file(const std::string& entry, int flags, uint32_t permissions) const {
  // Without O_NONBLOCK, the call would hang if somebody had replaced the file with a FIFO.
  const int opened = storage().open(fd(), entry, flags | O_NONBLOCK, permissions);
  if (opened < 0) throw IoError(-opened, (flags & O_CREAT) != 0 ? "create" : "open", entry);
  return {storage(), opened, entry};
}

File Directory::open_own_file(const std::string& entry, int flags) const {
  try {
    return open_file(entry, flags);
  } catch (const IoError& error) {
    if (error.code() != EACCES || at(entry).stat().uid != ::geteuid()) throw;
  }
  const uint32_t permissions = at(entry).stat().permissions();
  at(entry).set_permissions(permissions | S_IRUSR | S_IWUSR);
  try {
    File file = open_file(entry, flags);
    file.metadata().set_permissions(permissions);
    return file;
  } catch (const IoError&) {
    at(entry).set_permissions(permissions);
    throw;
  }
}

void Directory::make_directory(const std::string& entry, uint32_t permissions) const {
  const int result = storage().make_directory(fd(), entry, permissions);
  if (result < 0 && !has_type(at(entry), S_IFDIR)) throw IoError(-result, "create", entry);
}

void Directory::make_symlink(const std::string& entry, const std::string& text) const {
  const int result = storage().make_symlink(fd(), entry, text);
  if (result < 0 && read_link(entry) != text) throw IoError(-result, "create", entry);
}

void Directory::make_special(const std::string& entry, uint32_t mode, uint64_t device) const {
  const int result = storage().make_special(fd(), entry, mode, device);
  if (result < 0 && !has_type(at(entry), mode & S_IFMT)) throw IoError(-result, "create", entry);
}

bool Directory::link(const std::string& entry, const Directory& to, const std::string& new_entry) const {
  const int result = storage().link(fd(), entry, to.fd(), new_entry);
  if (result == 0 || to.at(new_entry).exists()) return true;
  if (result == -EXDEV || result == -EPERM || result == -EMLINK || result == -ENOTSUP || result == -ENOSYS)
    return false;
  throw IoError(-result, "link", entry);
}

Directory::Renamed Directory::rename(const std::string& entry, const Directory& to,
                                     const std::string& new_entry) const {
  const int result = storage().rename(fd(), entry, to.fd(), new_entry);
  if (result < 0 && (at(entry).exists() || !to.at(new_entry).exists()))
    throw IoError(-result, "rename", entry);
  return result == 0 ? Renamed::certainly : Renamed::presumed;
}

void Directory::copy(const std::string& entry, const Directory& to, const std::string& new_entry) const {
  const Attributes source = at(entry).stat();
  const AttributeChange mode_and_times{
      .permissions = source.permissions(), .accessed = source.accessed, .modified = source.modified};
  if (source.is_file()) {
    File file = to.open_file(new_entry, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
    file.copy_from(open_own_file(entry, O_RDONLY), {0, source.size}, 0);
    file.truncate(source.size);
    file.metadata().apply(mode_and_times);
    file.sync();
    file.close();
    return;
  }
  if (source.is_symlink()) {
    to.make_symlink(new_entry, read_link(entry).value_or(""));
  } else {
    to.make_special(new_entry, source.mode, source.device);
  }
  to.at(new_entry).apply(mode_and_times);
}

void Directory::unlink(const std::string& entry) const {
  const int result = storage().unlink(fd(), entry);
  if (result < 0 && result != -ENOENT && at(entry).exists()) throw IoError(-result, "remove", entry);
}

void Directory::remove_directory(const std::string& entry) const {
  const int result = storage().remove_directory(fd(), entry);
  if (result < 0 && result != -ENOENT && at(entry).exists()) throw IoError(-result, "remove", entry);
}

void Directory::sync_file_system() const {
  if (const int result = storage().sync_file_system(open_file(".", O_RDONLY).fd()); result < 0)
    throw IoError(-result, "sync", name());
}

void Directory::sync() const {
  // An NFS server makes each change to a directory durable before it replies, so the client's fsync of a
  // directory does nothing. But the open for that fsync would cost one or two round trips.
  if (file_system() == FileSystem::nfs) return;
  // A directory without read permission cannot be opened for a sync, and some file systems cannot sync a
  // directory. Neither is an error: a network file system makes each change to a directory durable before it
  // replies.
  const int opened = storage().open(fd(), ".", O_RDONLY | O_DIRECTORY, 0);
  if (opened == -EACCES) return;
  if (opened < 0) throw IoError(-opened, "sync", name());
  Handle(storage(), opened, name()).sync_attributes();
}

}  // namespace canny
