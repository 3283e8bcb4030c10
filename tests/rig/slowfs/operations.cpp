#include "tests/rig/slowfs/operations.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <bit>
#include <cerrno>

#include "tests/rig/slowfs/request.hpp"

namespace slowfs {
namespace {

constexpr int entries_per_page = 128;

struct OpenFile {
  int fd;
  ino_t inode;
  Drive drive;
  std::atomic<bool> dirty = false;
  std::atomic<bool> over_quota = false;
};

Server& server() { return *static_cast<Server*>(fuse_get_context()->private_data); }
OpenFile& file(const fuse_file_info* info) { return *std::bit_cast<OpenFile*>(info->fh); }
const char* local(const char* path) { return path[1] != '\0' ? path + 1 : "."; }
int status(ssize_t result) { return result < 0 ? -errno : static_cast<int>(result); }

// Lives as long as this client's own change of a name, and keeps that change from going stale.
class NameChange {
 public:
  explicit NameChange(const char* path) : path_(path) {
    if (StaleCache* cache = server().stale_cache()) cache->before_name_change(path_);
  }
  ~NameChange() {
    if (StaleCache* cache = server().stale_cache()) cache->after_name_change(path_);
  }
  NameChange(const NameChange&) = delete;
  NameChange& operator=(const NameChange&) = delete;

 private:
  const char* path_;
};

// The kernel has checked the caller's permissions; the ids only decide who owns the new entry.
void begin_new_name(const char* path) {
  const fuse_context& caller = *fuse_get_context();
  server().add_name(path, caller.pid);
  if (!server().settings().all_users) return;
  ::setfsuid(caller.uid);
  ::setfsgid(caller.gid);
}

// Turns the result of a change into a reply, which carries the attributes of the entry and its parent.
int changed(const char* path, int result) {
  if (result < 0) return -errno;
  const std::string name = local(path);
  const size_t slash = name.rfind('/');
  for (const std::string& each : {name, slash == std::string::npos ? "." : name.substr(0, slash)}) {
    struct stat attributes {};
    if (::lstat(each.c_str(), &attributes) == 0) server().cache_attributes(attributes.st_ino);
  }
  return 0;
}

void* initialize(fuse_conn_info* connection, fuse_config* config) {
  config->use_ino = 1;
  config->entry_timeout = config->attr_timeout = cache_time.count();
  if (server().stale_cache() != nullptr) {
    // The kernel sends every lookup here, but asks for attributes only if it is forced to or has changed
    // them.
    config->entry_timeout = 0;
    config->attr_timeout = static_cast<double>(server().settings().stale_time.count());
  }
  connection->max_background = 256;
  connection->want &= ~(FUSE_CAP_READDIRPLUS_AUTO | FUSE_CAP_AUTO_INVAL_DATA);
  // The server is privileged, so it is the kernel that must clear setuid bits.
  if (server().settings().all_users) connection->want &= ~FUSE_CAP_HANDLE_KILLPRIV;
  return &server();
}

int stat_path(const char* path, struct stat& attributes) {
  StaleCache* cache = server().stale_cache();
  if (cache == nullptr) return status(::lstat(local(path), &attributes));
  return request_is_lookup() ? cache->look_up(path, attributes) : cache->revalidate(path, attributes).result;
}

// NFS's close-to-open rule.
int revalidate_at_open(const char* path) {
  StaleCache* cache = server().stale_cache();
  if (cache == nullptr) return 0;
  struct stat attributes {};
  const auto [result, changed] = cache->revalidate(path, attributes);
  if (changed && result == 0) expire_kernel_attributes();
  return result;
}

void forget_stale_attributes(const OpenFile& open) {
  if (StaleCache* cache = server().stale_cache()) cache->forget_attributes(open.inode);
}

int get_attributes(const char* path, struct stat* attributes, fuse_file_info* info) {
  if (info != nullptr) {
    forget_stale_attributes(file(info));
    return status(::fstat(file(info).fd, attributes));
  }
  const int result = stat_path(path, *attributes);
  if (result < 0) {
    server().look_up_missing(path, fuse_get_context()->pid);
  } else {
    server().fetch_attributes(attributes->st_ino);
  }
  return result;
}

int open_directory(const char* path, fuse_file_info* /*info*/) { return revalidate_at_open(path); }

int list(const char* path, void* out, fuse_fill_dir_t fill, off_t /*offset*/, fuse_file_info* /*info*/,
         fuse_readdir_flags /*flags*/) {
  DIR* directory = ::opendir(local(path));
  if (directory == nullptr) return -errno;
  for (int count = 0; const dirent* entry = ::readdir(directory); ++count) {
    if (count % entries_per_page == 0) server().round_trip();
    struct stat attributes {};
    if (::fstatat(::dirfd(directory), entry->d_name, &attributes, AT_SYMLINK_NOFOLLOW) < 0) continue;
    server().cache_attributes(attributes.st_ino);
    // Attributes in a listing would reach the kernel past the stale cache.
    const auto flags = server().stale_cache() != nullptr ? fuse_fill_dir_flags{} : FUSE_FILL_DIR_PLUS;
    fill(out, entry->d_name, &attributes, 0, flags);
  }
  return status(::closedir(directory));
}

int read_link(const char* path, char* out, size_t size) {
  server().round_trip();
  const ssize_t length = ::readlink(local(path), out, size - 1);
  if (length < 0) return -errno;
  out[length] = '\0';
  return 0;
}

int make_directory(const char* path, mode_t mode) {
  begin_new_name(path);
  const NameChange change(path);
  return changed(path, ::mkdir(local(path), mode));
}

int make_node(const char* path, mode_t mode, dev_t device) {
  begin_new_name(path);
  const NameChange change(path);
  return changed(path, ::mknod(local(path), mode, device));
}

int make_symlink(const char* text, const char* path) {
  begin_new_name(path);
  const NameChange change(path);
  return changed(path, ::symlink(text, local(path)));
}

int make_link(const char* existing, const char* path) {
  begin_new_name(path);
  if (server().settings().refuse_links) return -EPERM;
  const NameChange change(path);
  return changed(path, ::link(local(existing), local(path)));
}

int remove_file(const char* path) {
  server().round_trip();
  const NameChange change(path);
  return changed(path, ::unlink(local(path)));
}

int remove_directory(const char* path) {
  server().round_trip();
  const NameChange change(path);
  return changed(path, ::rmdir(local(path)));
}

int move(const char* from, const char* to, unsigned flags) {
  if (flags != 0) return -EINVAL;
  begin_new_name(to);
  const NameChange removal(from);
  const NameChange addition(to);
  return changed(to, ::rename(local(from), local(to)));
}

int set_mode(const char* path, mode_t mode, fuse_file_info* /*info*/) {
  server().round_trip();
  return changed(path, ::chmod(local(path), mode));
}

int set_owner(const char* path, uid_t user, gid_t group, fuse_file_info* /*info*/) {
  server().round_trip();
  return changed(path, ::lchown(local(path), user, group));
}

int set_times(const char* path, const timespec* times, fuse_file_info* /*info*/) {
  server().round_trip();
  return changed(path, ::utimensat(AT_FDCWD, local(path), times, AT_SYMLINK_NOFOLLOW));
}

int set_size(const char* path, off_t size, fuse_file_info* info) {
  server().round_trip();
  return changed(path, info != nullptr ? ::ftruncate(file(info).fd, size) : ::truncate(local(path), size));
}

ino_t inode_of(int fd) {
  struct stat attributes {};
  ::fstat(fd, &attributes);
  return attributes.st_ino;
}

int adopt(int fd, fuse_file_info* info) {
  if (fd < 0) return -errno;
  const ino_t inode = inode_of(fd);
  info->fh = std::bit_cast<uint64_t>(new OpenFile{fd, inode, server().drive_of(inode)});
  return 0;
}

int create_file(const char* path, mode_t mode, fuse_file_info* info) {
  begin_new_name(path);
  const NameChange change(path);
  const int fd = ::open(local(path), info->flags & ~O_DIRECT, mode);
  if (const int error = changed(path, fd)) return error;
  server().place_new_file(inode_of(fd));
  return adopt(fd, info);
}

int open_file(const char* path, fuse_file_info* info) {
  server().round_trip();
  if (const int error = revalidate_at_open(path)) return error;
  if (const int error = adopt(::open(local(path), info->flags & ~O_DIRECT), info)) return error;
  if ((info->flags & O_TRUNC) != 0) forget_stale_attributes(file(info));
  return 0;
}

int read_file(const char* /*path*/, char* out, size_t size, off_t offset, fuse_file_info* info) {
  server().round_trip();
  const int count = status(::pread(file(info).fd, out, size, offset));
  if (count > 0) server().send(count);
  return count;
}

int write_file(const char* /*path*/, const char* data, size_t size, off_t offset, fuse_file_info* info) {
  file(info).dirty = true;
  if (!server().receive(size, file(info).drive)) {
    file(info).over_quota = true;
    return static_cast<int>(size);
  }
  const int count = status(::pwrite(file(info).fd, data, size, offset));
  forget_stale_attributes(file(info));
  return count;
}

// Written data is paid for, and its errors surface, at close or fsync.
int flush_file(const char* /*path*/, fuse_file_info* info) {
  if (file(info).dirty.exchange(false)) server().round_trip();
  return file(info).over_quota.exchange(false) ? -EDQUOT : 0;
}

int sync_file(const char* path, int /*data_only*/, fuse_file_info* info) { return flush_file(path, info); }

int release_file(const char* /*path*/, fuse_file_info* info) {
  ::close(file(info).fd);
  delete &file(info);
  return 0;
}

int get_space(const char* /*path*/, struct statvfs* space) { return status(::statvfs(".", space)); }

template <auto operation, typename... Arguments>
int served(Arguments... arguments) {
  return server().admit_request() ? operation(arguments...) : -EIO;
}

// Under root squashing, root may read attributes and do nothing else.
template <auto operation, typename... Arguments>
int squashed(Arguments... arguments) {
  if (!server().admit_request()) return -EIO;
  if (server().settings().root_squash && fuse_get_context()->uid == 0) return -EACCES;
  return operation(arguments...);
}

template <auto create, typename... Arguments>
int within_quota(Arguments... arguments) {
  if (!server().charge_create()) {
    server().round_trip();
    return -EDQUOT;
  }
  const int result = create(arguments...);
  if (result != 0) server().refund_create();
  return result;
}

template <auto create, typename... Arguments>
int creating(Arguments... arguments) {
  return squashed<within_quota<create, Arguments...>>(arguments...);
}

}  // namespace

fuse_operations operations(const Settings& settings) {
  fuse_operations table{};
  table.init = initialize;
  table.getattr = served<get_attributes>;
  table.statfs = served<get_space>;
  table.opendir = served<open_directory>;
  table.readdir = squashed<list>;
  table.readlink = squashed<read_link>;
  table.mkdir = creating<make_directory>;
  table.mknod = creating<make_node>;
  table.symlink = creating<make_symlink>;
  table.link = creating<make_link>;
  table.unlink = squashed<remove_file>;
  table.rmdir = squashed<remove_directory>;
  table.rename = squashed<move>;
  table.chmod = squashed<set_mode>;
  table.chown = squashed<set_owner>;
  table.utimens = squashed<set_times>;
  table.truncate = squashed<set_size>;
  table.create = creating<create_file>;
  table.open = squashed<open_file>;
  table.read = served<read_file>;
  table.write = served<write_file>;
  table.flush = served<flush_file>;
  table.fsync = served<sync_file>;
  table.release = release_file;
  if (settings.refuse_locks) {
    table.flock = [](auto...) { return -ENOLCK; };
    table.lock = [](auto...) { return -ENOLCK; };
  }
  return table;
}

}  // namespace slowfs
