#include "tests/rig/slowfs/stale_cache.hpp"

#include <algorithm>
#include <cerrno>

namespace slowfs {
namespace {

int ask_server(const std::string& path, struct stat& attributes) {
  return ::lstat(("." + path).c_str(), &attributes) == 0 ? 0 : -errno;
}

std::string parent_of(const std::string& path) {
  return path.substr(0, std::max<size_t>(path.rfind('/'), 1));
}

bool same_version(const struct stat& a, const struct stat& b) {
  return a.st_ctim.tv_sec == b.st_ctim.tv_sec && a.st_ctim.tv_nsec == b.st_ctim.tv_nsec &&
         a.st_size == b.st_size;
}

}  // namespace

int StaleCache::look_up(const std::string& path, struct stat& attributes) {
  const std::lock_guard lock(mutex_);
  Name& name = names_[path];
  if (name.until > Clock::now()) {
    if (!name.inode) return -ENOENT;
    if (const Inode* cached = cached_inode(*name.inode)) {
      attributes = cached->attributes;
      return 0;
    }
  }
  if (const int error = ask_server(path, attributes)) {
    if (error == -ENOENT) name = {std::nullopt, Clock::now() + lifetime_};
    return error;
  }
  name = {attributes.st_ino, Clock::now() + lifetime_};
  if (const Inode* cached = cached_inode(attributes.st_ino);
      cached != nullptr && S_ISREG(attributes.st_mode)) {
    attributes = cached->attributes;
  } else {
    store(path, attributes);
  }
  return 0;
}

StaleCache::Revalidation StaleCache::revalidate(const std::string& path, struct stat& attributes) {
  const std::lock_guard lock(mutex_);
  const int error = ask_server(path, attributes);
  const auto name = names_.find(path);
  if (name != names_.end() && name->second.inode && (error != 0 || name->second.inode != attributes.st_ino)) {
    names_.erase(name);
    forget_names_in(path);
    return {.result = -ESTALE, .changed = true};
  }
  if (error != 0) return {.result = error};
  names_[path] = {attributes.st_ino, Clock::now() + lifetime_};
  return {.changed = store(path, attributes)};
}

void StaleCache::before_name_change(const std::string& path) {
  const std::lock_guard lock(mutex_);
  struct stat attributes {};
  if (ask_server(parent_of(path), attributes) == 0) store(parent_of(path), attributes);
  // The entry's link count or ctime is about to change.
  if (ask_server(path, attributes) == 0) inodes_.erase(attributes.st_ino);
  names_.erase(path);
}

void StaleCache::after_name_change(const std::string& path) {
  const std::lock_guard lock(mutex_);
  names_.erase(path);
  // A directory may have moved, with all that is below it. '0' is the character after '/'.
  names_.erase(names_.lower_bound(path + "/"), names_.lower_bound(path + "0"));
  struct stat attributes {};
  if (ask_server(parent_of(path), attributes) != 0) return;
  inodes_[attributes.st_ino] = {attributes, Clock::now() + lifetime_};
}

void StaleCache::forget_attributes(ino_t inode) {
  const std::lock_guard lock(mutex_);
  inodes_.erase(inode);
}

const StaleCache::Inode* StaleCache::cached_inode(ino_t inode) const {
  const auto found = inodes_.find(inode);
  return found != inodes_.end() && found->second.until > Clock::now() ? &found->second : nullptr;
}

// Returns whether the inode has changed.
bool StaleCache::store(const std::string& path, const struct stat& attributes) {
  Inode& inode = inodes_[attributes.st_ino];
  const bool changed = !same_version(inode.attributes, attributes);
  inode = {attributes, Clock::now() + lifetime_};
  if (changed && S_ISDIR(attributes.st_mode)) forget_names_in(path);
  return changed;
}

// Deeper names stay, since they depend on their own directories.
void StaleCache::forget_names_in(const std::string& directory) {
  const std::string prefix = directory == "/" ? directory : directory + "/";
  for (auto name = names_.upper_bound(prefix); name != names_.end() && name->first.starts_with(prefix);) {
    const bool is_child = name->first.find('/', prefix.size()) == std::string::npos;
    name = is_child ? names_.erase(name) : std::next(name);
  }
}

}  // namespace slowfs
