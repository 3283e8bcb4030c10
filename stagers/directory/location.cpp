#include "stagers/directory/location.hpp"

#include <fcntl.h>

#include <cerrno>
#include <utility>
#include <vector>

#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"
#include "txn/base/system_calls.hpp"

namespace canny::directory {
namespace {

Descriptor open_name_by_name(int root, const std::string& path, int flags) {
  Descriptor directory;
  size_t start = 0;
  for (size_t end = path.find('/'); end != std::string::npos; start = end + 1, end = path.find('/', start)) {
    const int next = ::openat(directory ? directory.get() : root, path.substr(start, end - start).c_str(),
                              O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (next < 0) return {};
    directory.reset(next);
  }
  return Descriptor(::openat(directory ? directory.get() : root, &path[start], flags));
}

// openat2 needs one call for the whole path. But it came with Linux 5.6, a container may forbid it, and it
// takes no path that is longer than PATH_MAX.
Descriptor open_below(int root, const std::string& path, int flags) {
  constexpr uint64_t resolve_no_symlinks = 0x04;
  const activity::WatchedCall call;
  const struct { uint64_t flags, mode, resolve; } how{static_cast<uint64_t>(flags), 0, resolve_no_symlinks};
  Descriptor opened(static_cast<int>(::syscall(SYS_openat2, root, path.c_str(), &how, sizeof how)));
  if (opened || (errno != ENOSYS && errno != EPERM && errno != ENAMETOOLONG)) return opened;
  return open_name_by_name(root, path, flags);
}

}  // namespace

Location::Location(DirectoryRef directory, InodeKey key, Place place)
    : root_(std::move(directory)), key_(key), place_(place) {}

Location::Location(std::shared_ptr<const Location> parent, std::string name, InodeKey key)
    : root_(parent->root_),
      key_(key),
      place_(parent->place_),
      parent_(std::move(parent)),
      name_(std::move(name)) {}

void Location::move(std::shared_ptr<const Location> parent, const std::string& name) {
  const MutexLock lock(mutex_);
  parent_.swap(parent);
  name_ = name;
}

std::string Location::path() const {
  const MutexLock lock(mutex_);
  if (!parent_) return ".";
  std::vector<const std::string*> above;
  for (const Location* at = parent_.get(); at->parent_; at = at->parent_.get()) above.push_back(&at->name_);
  std::string path;
  for (; !above.empty(); above.pop_back()) path.append(*above.back()).push_back('/');
  return path.append(name_);
}

std::string Location::path_of(const std::string& below) const {
  const std::string own = path();
  return own == "." ? below : own + '/' + below;
}

Location::Opened Location::open(int access) const {
  std::string where = path();
  // Without O_NONBLOCK, the call would hang if the job had replaced the file with a FIFO.
  const int flags = access | O_NOFOLLOW | O_CLOEXEC | (access == O_PATH ? 0 : O_NONBLOCK | O_NOCTTY);
  Descriptor opened = open_below(root_->fd(), where, flags | (access == O_PATH ? 0 : O_NOATIME));
  // Only the owner of a file may use O_NOATIME.
  if (!opened && errno == EPERM) opened = open_below(root_->fd(), where, flags);
  if (!opened) throw IoError(errno, "read", where);
  Opened result{File(Storage::real(), opened.release(), std::move(where)), {}};
  result.attributes = result.file.metadata().stat();
  if (InodeKey::of(result.attributes) != key_) throw IoError(ESTALE, "read", path());
  return result;
}

Directory Location::open_directory() const {
  const int fd = Storage::real().duplicate(open(O_PATH).file.fd());
  if (fd < 0) throw IoError(-fd, "open", path());
  return {Storage::real(), fd, path()};
}

std::pair<Directory, std::string> Location::open_parent() const {
  MutexLock lock(mutex_);
  const std::shared_ptr<const Location> parent = parent_;
  std::string name = name_;
  lock.unlock();
  return {parent->open_directory(), std::move(name)};
}

}  // namespace canny::directory
