#include "cli/lookup/tree_search.hpp"

#include <sys/stat.h>

#include <cerrno>
#include <climits>
#include <iterator>

#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/mutex.hpp"
#include "txn/exec/worker_pool.hpp"
#include "txn/storage/handle.hpp"
#include "txn/storage/storage.hpp"

namespace canny {
namespace {

// Returns the subdirectories.
std::vector<Path> search_directory(const Path& path, const SearchEvents& events) {
  if (path == "/proc" || path == "/sys") return {};
  if (path.size() >= PATH_MAX) throw IoError(ENAMETOOLONG, "open", path.native());
  Descriptor opened = open_without_symlinks(path.native());
  if (!opened) throw IoError(errno, "open", path.native());
  const Directory directory(Storage::real(), opened.release(), path.native());
  std::vector<Path> below;
  for (const DirectoryItem& item : directory.list()) {
    const std::optional<std::string_view> id = transaction_id_of(item.name);
    if (item.name == lock_name || (id && !is_slot_of(item.name, *id))) {
      if (const std::optional<Attributes> entry = directory.at(item.name).find())
        events.found(path, std::string(id.value_or("")), entry->uid);
    } else if (!id && (item.type == S_IFDIR || item.type == 0)) {
      below.push_back(path / item.name);
    }
  }
  return below;
}

void report_failure(const Path& path, int code, const SearchEvents& events) {
  // The entry is no directory, or has been removed since its parent was listed.
  if (code == ENOENT || code == ENOTDIR || code == ELOOP) return;
  struct stat status {};
  const bool knows_owner = (code == EACCES || code == EPERM) && ::lstat(path.c_str(), &status) == 0;
  events.unreadable(path, describe_errno(code), knows_owner ? std::optional(status.st_uid) : std::nullopt);
}

}  // namespace

void search_for_transactions(std::vector<Path> directories, unsigned workers, const SearchEvents& events) {
  WorkerPool pool(workers);
  while (!directories.empty()) {
    Mutex mutex;
    std::vector<Path> next_level;
    pool.for_each(directories.size(), [&](size_t i) {
      try {
        std::vector<Path> below = search_directory(directories[i], events);
        const MutexLock lock(mutex);
        next_level.insert(next_level.end(), std::make_move_iterator(below.begin()),
                          std::make_move_iterator(below.end()));
      } catch (const IoError& error) {
        report_failure(directories[i], error.code(), events);
      }
      events.progress();
    });
    directories = std::move(next_level);
  }
}

}  // namespace canny
