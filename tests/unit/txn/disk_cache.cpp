#include "tests/unit/txn/disk_cache.hpp"

#include <fcntl.h>

#include <array>
#include <boost/filesystem/operations.hpp>
#include <fstream>
#include <sstream>

namespace canny::test {
namespace {

std::string path_of(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

struct stat status_of(int directory, const std::string& name) {
  struct stat status {};
  ::fstatat(directory, name.c_str(), &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
  return status;
}

// Lets the test's own work past a mode, and then puts the mode back.
class Opened : Immovable {
 public:
  explicit Opened(int fd) : fd_(fd), mode_(status_of(fd, "").st_mode) {
    if (is_needed()) ::chmod(path_of(fd_).c_str(), mode_ | S_IRWXU);
  }
  ~Opened() {
    if (is_needed()) ::chmod(path_of(fd_).c_str(), mode_);
  }

 private:
  [[nodiscard]] bool is_needed() const {
    return fd_ >= 0 && (mode_ & (S_IRUSR | S_IWUSR)) != (S_IRUSR | S_IWUSR);
  }

  int fd_;
  mode_t mode_;
};

void move(int directory, const std::string& name, int new_directory, const std::string& new_name) {
  const Descriptor entry(::openat(directory, name.c_str(), O_PATH | O_NOFOLLOW | O_DIRECTORY));
  const Opened from(directory);
  const Opened to(new_directory);
  const Opened moved(entry.get());
  ::renameat(directory, name.c_str(), new_directory, new_name.c_str());
}

}  // namespace

DiskCache::DiskCache(const Path& attic) {
  const Path own = attic / std::to_string(::getpid());
  boost::filesystem::create_directories(own);
  attic_.reset(::open(own.c_str(), O_PATH));
}

DiskCache::Place DiskCache::place_of(int directory, const std::string& name) {
  return {Descriptor(::dup(directory)), status_of(directory, "").st_ino, name};
}

int DiskCache::record(NameChange pending, const std::function<int()>& change) {
  const int result = change();
  for (const Place* place : {&pending.from, &pending.to}) {
    if (place->directory) pending.unsynced.insert(place->inode_number);
  }
  if (result >= 0) changes_.push_back(std::move(pending));
  return result;
}

int DiskCache::create(int directory, const std::string& name, const std::function<int()>& change) {
  return status_of(directory, name).st_ino != 0 ? change()
                                                : record({.to = place_of(directory, name)}, change);
}

int DiskCache::rename(int directory, const std::string& name, int new_directory, const std::string& new_name,
                      const std::function<int()>& change) {
  NameChange pending{place_of(directory, name), place_of(new_directory, new_name)};
  pending.moves_directory =
      S_ISDIR(status_of(directory, name).st_mode) && pending.from.inode_number != pending.to.inode_number;
  const std::string spare = std::to_string(++attic_names_);
  if (::linkat(new_directory, new_name.c_str(), attic_.get(), spare.c_str(), 0) == 0)
    pending.displaced = spare;
  return record(std::move(pending), change);
}

int DiskCache::remove(int directory, const std::string& name, const std::function<int()>& change) {
  NameChange pending{.from = place_of(directory, name), .displaced = std::to_string(++attic_names_)};
  const std::string spare = pending.displaced;
  const Path path = Path(path_of(directory)) / name;
  boost::system::error_code unreadable;
  if (!S_ISDIR(status_of(directory, name).st_mode)) {
    ::linkat(directory, name.c_str(), attic_.get(), spare.c_str(), 0);
  } else if (boost::filesystem::is_empty(path, unreadable) &&
             ::faccessat(directory, ".", W_OK, AT_EACCESS) == 0) {
    return record(std::move(pending), [&] { return move(directory, name, attic_.get(), spare), 0; });
  }
  return record(std::move(pending), change);
}

void DiskCache::before_change(int directory, const std::string& name) {
  const struct stat status = status_of(directory, name);
  if (status.st_ino == 0 || S_ISLNK(status.st_mode) || images_.contains(status.st_ino)) return;
  Image& image = images_[status.st_ino];
  image.entry.reset(name.empty() ? ::open(path_of(directory).c_str(), O_PATH)
                                 : ::openat(directory, name.c_str(), O_PATH));
  image.status = status;
  image.synced_with = S_ISFIFO(status.st_mode) ? status_of(directory, "").st_ino : status.st_ino;
  if (!S_ISREG(status.st_mode)) return;
  const Opened opened(image.entry.get());
  std::ostringstream bytes;
  bytes << std::ifstream(path_of(image.entry.get())).rdbuf();
  image.bytes = bytes.str();
}

void DiskCache::doubt(const Path& path) {
  const Descriptor directory(::open(path.parent_path().c_str(), O_PATH));
  const std::string name = path.filename().native();
  record({.to = place_of(directory.get(), name)}, [] { return 0; });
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
    if (changes_[index].unsynced.erase(inode_number) > 0 && changes_[index].unsynced.empty())
      make_durable(index);
  }
}

void DiskCache::make_durable(size_t index) {
  NameChange& change = changes_[index];
  if (std::exchange(change.is_durable, true)) return;
  const auto concerns = [&](const Place& other) {
    return other.directory &&
           ((other.inode_number == change.from.inode_number && other.name == change.from.name) ||
            (other.inode_number == change.to.inode_number && other.name == change.to.name));
  };
  for (size_t earlier = 0; earlier < index; ++earlier) {
    const NameChange& other = changes_[earlier];
    if (concerns(other.from) || concerns(other.to) || (other.moves_directory && change.moves_directory))
      make_durable(earlier);
  }
}

void DiskCache::restore_bytes(const Image& image) {
  if (!S_ISREG(image.status.st_mode)) return;
  const Opened opened(image.entry.get());
  std::ofstream(path_of(image.entry.get())) << image.bytes;
}

void DiskCache::lose_data(int fd) {
  if (const auto image = images_.find(status_of(fd, "").st_ino); image != images_.end())
    restore_bytes(image->second);
}

void DiskCache::take_back(const NameChange& change) {
  const Place& from = change.from;
  const Place& to = change.to;
  if (to.directory && from.directory) move(to.directory.get(), to.name, from.directory.get(), from.name);
  if (to.directory && !from.directory)
    move(to.directory.get(), to.name, attic_.get(), std::to_string(++attic_names_));
  const Place& vacated = to.directory ? to : from;
  if (!change.displaced.empty()) move(attic_.get(), change.displaced, vacated.directory.get(), vacated.name);
}

void DiskCache::keep_latest_name() {
  if (!changes_.empty()) make_durable(changes_.size() - 1);
}

void DiskCache::cut_power(const std::function<bool()>& survives) {
  for (size_t index = 0; index < changes_.size(); ++index) {
    if (survives()) make_durable(index);
  }
  // Taking an entry back must not touch the time that its directory was durably given.
  std::vector<std::pair<int, struct stat>> directories;
  for (const NameChange& change : changes_) {
    for (const Place* place : {&change.from, &change.to}) {
      if (place->directory)
        directories.emplace_back(place->directory.get(), status_of(place->directory.get(), ""));
    }
  }
  const auto set_times = [](int fd, const struct stat& status) {
    const std::array times{status.st_atim, status.st_mtim};
    ::utimensat(AT_FDCWD, path_of(fd).c_str(), times.data(), 0);
  };
  for (size_t index = changes_.size(); index-- > 0;) {
    if (!changes_[index].is_durable) take_back(changes_[index]);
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
