#include "tests/unit/txn/disk_cache.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <boost/filesystem/operations.hpp>
#include <fstream>
#include <sstream>
#include <utility>

namespace canny::test {
namespace {

std::string path_of(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

struct stat status_of(int directory, const std::string& name) {
  struct stat status {};
  ::fstatat(directory, name.c_str(), &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
  return status;
}

// Gives the owner permission to read and write an entry, and restores the entry's mode at the end of the
// scope.
class TemporaryAccess : Immovable {
 public:
  explicit TemporaryAccess(int fd) : fd_(fd), mode_(status_of(fd, "").st_mode) {
    if (is_needed()) ::chmod(path_of(fd_).c_str(), mode_ | S_IRWXU);
  }
  ~TemporaryAccess() {
    if (is_needed()) ::chmod(path_of(fd_).c_str(), mode_);
  }

 private:
  [[nodiscard]] bool is_needed() const {
    return fd_ >= 0 && (mode_ & (S_IRUSR | S_IWUSR)) != (S_IRUSR | S_IWUSR);
  }

  int fd_;
  mode_t mode_;
};

// Renames an entry even if the modes of the directories forbid that.
void force_rename(int directory, const std::string& name, int new_directory, const std::string& new_name) {
  const Descriptor entry(::openat(directory, name.c_str(), O_PATH | O_NOFOLLOW | O_DIRECTORY));
  const TemporaryAccess from(directory);
  const TemporaryAccess to(new_directory);
  const TemporaryAccess moved(entry.get());
  ::renameat(directory, name.c_str(), new_directory, new_name.c_str());
}

}  // namespace

DiskCache::DiskCache(const Path& backup_directory) {
  const Path per_process = backup_directory / std::to_string(::getpid());
  boost::filesystem::create_directories(per_process);
  backup_directory_.reset(::open(per_process.c_str(), O_PATH));
}

DiskCache::Location DiskCache::location_of(int directory, const std::string& name) {
  return {Descriptor(::dup(directory)), status_of(directory, "").st_ino, name};
}

std::string DiskCache::next_backup_name() {
  ++backup_count_;
  return std::to_string(backup_count_);
}

int DiskCache::record(NameChange pending, const std::function<int()>& change) {
  const int result = change();
  for (const Location* location : {&pending.from, &pending.to}) {
    if (location->directory) pending.unsynced_directories.insert(location->inode_number);
  }
  if (result >= 0) changes_.push_back(std::move(pending));
  return result;
}

int DiskCache::create(int directory, const std::string& name, const std::function<int()>& change) {
  const bool exists = status_of(directory, name).st_ino != 0;
  if (exists) return change();
  return record({.to = location_of(directory, name)}, change);
}

int DiskCache::rename(int directory, const std::string& name, int new_directory, const std::string& new_name,
                      const std::function<int()>& change) {
  NameChange pending{location_of(directory, name), location_of(new_directory, new_name)};
  pending.moves_directory =
      S_ISDIR(status_of(directory, name).st_mode) && pending.from.inode_number != pending.to.inode_number;
  const std::string backup_name = next_backup_name();
  if (::linkat(new_directory, new_name.c_str(), backup_directory_.get(), backup_name.c_str(), 0) == 0)
    pending.backup_name = backup_name;
  return record(std::move(pending), change);
}

int DiskCache::remove(int directory, const std::string& name, const std::function<int()>& change) {
  NameChange pending{.from = location_of(directory, name), .backup_name = next_backup_name()};
  const std::string backup_name = pending.backup_name;
  const Path path = Path(path_of(directory)) / name;
  boost::system::error_code unreadable;
  if (!S_ISDIR(status_of(directory, name).st_mode)) {
    ::linkat(directory, name.c_str(), backup_directory_.get(), backup_name.c_str(), 0);
  } else if (boost::filesystem::is_empty(path, unreadable) &&
             ::faccessat(directory, ".", W_OK, AT_EACCESS) == 0) {
    // A directory cannot have a hard link as its backup. So if the removal would succeed, move the directory
    // instead.
    return record(std::move(pending), [&] {
      force_rename(directory, name, backup_directory_.get(), backup_name);
      return 0;
    });
  }
  return record(std::move(pending), change);
}

void DiskCache::before_change(int directory, const std::string& name) {
  const struct stat status = status_of(directory, name);
  if (status.st_ino == 0 || S_ISLNK(status.st_mode) || images_.contains(status.st_ino)) return;
  BeforeImage& image = images_[status.st_ino];
  image.entry.reset(name.empty() ? ::open(path_of(directory).c_str(), O_PATH)
                                 : ::openat(directory, name.c_str(), O_PATH));
  image.status = status;
  image.synced_with = S_ISFIFO(status.st_mode) ? status_of(directory, "").st_ino : status.st_ino;
  if (!S_ISREG(status.st_mode)) return;
  const TemporaryAccess access(image.entry.get());
  std::ostringstream bytes;
  bytes << std::ifstream(path_of(image.entry.get())).rdbuf();
  image.bytes = bytes.str();
}

void DiskCache::treat_as_unsynced(const Path& path) {
  const Descriptor directory(::open(path.parent_path().c_str(), O_PATH));
  const std::string name = path.filename().native();
  record({.to = location_of(directory.get(), name)}, [] { return 0; });
  before_change(directory.get(), name);
  images_.at(status_of(directory.get(), name).st_ino).bytes.clear();
}

void DiskCache::sync_all() {
  images_.clear();
  changes_.clear();
}

void DiskCache::sync(int fd) {
  const ino_t inode_number = status_of(fd, "").st_ino;
  std::erase_if(images_, [&](const auto& image) { return image.second.synced_with == inode_number; });
  for (size_t index = 0; index < changes_.size(); ++index) {
    if (changes_[index].unsynced_directories.erase(inode_number) > 0 &&
        changes_[index].unsynced_directories.empty())
      make_durable(index);
  }
}

void DiskCache::make_durable(size_t index) {
  NameChange& change = changes_[index];
  if (change.is_durable) return;
  change.is_durable = true;
  const auto has_same_name = [&](const Location& other) {
    return other.directory &&
           ((other.inode_number == change.from.inode_number && other.name == change.from.name) ||
            (other.inode_number == change.to.inode_number && other.name == change.to.name));
  };
  for (size_t earlier = 0; earlier < index; ++earlier) {
    const NameChange& other = changes_[earlier];
    if (has_same_name(other.from) || has_same_name(other.to) ||
        (other.moves_directory && change.moves_directory))
      make_durable(earlier);
  }
}

void DiskCache::restore_bytes(const BeforeImage& image) {
  if (!S_ISREG(image.status.st_mode)) return;
  const TemporaryAccess access(image.entry.get());
  std::ofstream(path_of(image.entry.get())) << image.bytes;
}

void DiskCache::lose_data(int fd) {
  if (const auto image = images_.find(status_of(fd, "").st_ino); image != images_.end())
    restore_bytes(image->second);
}

void DiskCache::revert(const NameChange& change) {
  const Location& from = change.from;
  const Location& to = change.to;
  if (to.directory && from.directory)
    force_rename(to.directory.get(), to.name, from.directory.get(), from.name);
  if (to.directory && !from.directory)
    force_rename(to.directory.get(), to.name, backup_directory_.get(), next_backup_name());
  const Location& vacated = to.directory ? to : from;
  if (!change.backup_name.empty())
    force_rename(backup_directory_.get(), change.backup_name, vacated.directory.get(), vacated.name);
}

void DiskCache::keep_latest_name_change() {
  if (!changes_.empty()) make_durable(changes_.size() - 1);
}

void DiskCache::cut_power(const std::function<bool()>& survives) {
  for (size_t index = 0; index < changes_.size(); ++index) {
    if (survives()) make_durable(index);
  }
  // Reverting a change of a name updates the times of its directory, which may already be durable. So those
  // times are saved here, and restored afterwards.
  std::vector<std::pair<int, struct stat>> directories;
  for (const NameChange& change : changes_) {
    for (const Location* location : {&change.from, &change.to}) {
      if (location->directory)
        directories.emplace_back(location->directory.get(), status_of(location->directory.get(), ""));
    }
  }
  const auto set_times = [](int fd, const struct stat& status) {
    const std::array times{status.st_atim, status.st_mtim};
    ::utimensat(AT_FDCWD, path_of(fd).c_str(), times.data(), 0);
  };
  for (size_t index = changes_.size(); index-- > 0;) {
    if (!changes_[index].is_durable) revert(changes_[index]);
  }
  for (const auto& [fd, status] : directories) set_times(fd, status);
  for (const auto& [inode_number, image] : images_) {
    if (survives()) continue;
    restore_bytes(image);
    ::chmod(path_of(image.entry.get()).c_str(), image.status.st_mode);
    set_times(image.entry.get(), image.status);
  }
}

}  // namespace canny::test
