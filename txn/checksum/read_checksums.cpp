#include "txn/checksum/read_checksums.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <memory>

#include "txn/api/tuning.hpp"
#include "txn/base/mutex.hpp"
#include "txn/checksum/sha256.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

// Opens directories by their paths, and keeps the latest ones open. Any thread may use it.
class Directories : Immovable {
 public:
  explicit Directories(DirectoryRef top) : top_(std::move(top)) {}

  // Returns null if the path does not lead to a directory.
  DirectoryRef find(const Path& path) {
    DirectoryRef directory = top_;
    Path prefix;
    for (const Path& name : path) {
      directory = find_in(*directory, prefix /= name);
      if (!directory) break;
    }
    return directory;
  }

  void forget_all() {
    std::map<std::string, DirectoryRef> closed_without_the_lock;
    const MutexLock lock(mutex_);
    open_.swap(closed_without_the_lock);
  }

 private:
  DirectoryRef find_in(const Directory& parent, const Path& path) {
    MutexLock lock(mutex_);
    if (const auto known = open_.find(path.native()); known != open_.end()) return known->second;
    const bool is_full = open_.size() >= tuning::checksum_open_directories;
    lock.unlock();
    if (is_full) forget_all();
    std::optional<Directory> found = parent.find_directory(path.filename().native());
    if (!found) return nullptr;
    // This makes an NFS client drop the names that it has cached, if the directory has changed.
    static_cast<void>(found->metadata().stat(Freshness::fresh));
    DirectoryRef directory = std::make_shared<const Directory>(std::move(*found));
    lock.lock();
    open_.try_emplace(path.native(), directory);
    return directory;
  }

  const DirectoryRef top_;
  Mutex mutex_;
  std::map<std::string, DirectoryRef> open_ GUARDED_BY(mutex_);
};

FileChecksum read_open_file(const File& file, const ReadChecksumsOptions& options) {
  const Attributes attributes = file.metadata().stat(Freshness::fresh);
  if (!attributes.is_file()) return {FileChecksum::Result::not_a_file};
  file.drop_cache({});  // Some file systems refuse O_DIRECT, and some ignore it.

  // O_DIRECT needs whole pages, both in memory and in the file.
  const size_t size = std::min(tuning::checksum_read_size, (attributes.size / page_size + 1) * page_size);
  std::string memory(size + page_size, '\0');
  void* start = memory.data();
  size_t space = memory.size();
  char* const buffer = static_cast<char*>(std::align(page_size, size, start, space));
  Sha256 sum;
  for (bool is_at_end = false; !is_at_end;) {
    options.before_read();
    const size_t count = file.read_some(sum.length(), {buffer, size});
    sum.add({buffer, count});
    is_at_end = count == 0 || (count < size && sum.length() >= attributes.size);
  }
  return {FileChecksum::Result::read, sum.digest()};
}

FileChecksum read_file(const Directory& directory, const std::string& name,
                       const ReadChecksumsOptions& options) {
  // Without O_NONBLOCK, a FIFO that has taken the file's name would block the open. Only a file's owner may
  // use O_NOATIME.
  for (int flags = O_RDONLY | O_NONBLOCK | O_DIRECT | O_NOATIME;;) {
    try {
      return read_open_file(
          options.may_change_mode ? directory.open_own_file(name, flags) : directory.open_file(name, flags),
          options);
    } catch (const IoError& error) {
      if (error.code() == ENOENT) return {FileChecksum::Result::missing};
      if (error.code() == ELOOP || error.code() == ENXIO) return {FileChecksum::Result::not_a_file};
      const int refused = error.code() == EINVAL ? O_DIRECT : error.code() == EPERM ? O_NOATIME : 0;
      if ((flags & refused) == 0) throw;
      flags &= ~refused;
    }
  }
}

}  // namespace

std::vector<FileChecksum> read_checksums(OpenTarget& target, const DirectoryRef& top,
                                         const std::vector<std::string>& paths,
                                         const ReadChecksumsOptions& options) {
  std::vector<FileChecksum> results(paths.size());
  if (paths.empty()) return results;
  ignore_io_error([&] { static_cast<void>(top->metadata().stat(Freshness::fresh)); });
  Directories directories(top);
  target.pool().for_each(paths.size(), [&](size_t i) {
    const Path path(paths[i]);
    bool is_retry = false;
    try {
      options.before_read();
      retry_transient(target.options(), [&] {
        if (std::exchange(is_retry, true)) directories.forget_all();
        const DirectoryRef parent = directories.find(path.parent_path());
        results[i] = parent ? read_file(*parent, path.filename().native(), options)
                            : FileChecksum{FileChecksum::Result::missing};
      });
    } catch (const Error& error) {
      results[i].error = error.what();
    }
  });
  return results;
}

ReadChecksumsOptions options_for_reading_back(const TargetOptions& target) {
  return {.may_change_mode = true, .before_read = [&target, start = Clock::now()] {
            const bool must_hurry =
                target.cancelled() || (target.kill_imminent != nullptr && *target.kill_imminent);
            if (must_hurry && since(start) > tuning::max_checksum_time_in_a_hurry) throw Cancelled();
          }};
}

}  // namespace canny
