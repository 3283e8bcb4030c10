#include "cli/lookup/tree_search.hpp"

#include <sys/stat.h>

#include <cerrno>
#include <climits>
#include <memory>
#include <set>
#include <tuple>
#include <utility>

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
        events.found(path, transaction_of_interval(id.value_or("")), entry->uid);
    } else if (!is_hidden_name(item.name) && (item.type == S_IFDIR || item.type == 0)) {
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

// Each directory is a task of its own, so one that hangs keeps no other from being searched.
class TreeSearch : Immovable {
 public:
  TreeSearch(unsigned workers, SearchEvents events) : events_(std::move(events)), pool_(workers) {}

  void add(const std::vector<Path>& directories) EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    for (const Path& path : directories) {
      if (unfinished_.insert(path).second) pool_.submit([this, path] { search(path); });
    }
  }

  // Returns false if some directories have not answered.
  bool wait(Duration patience) EXCLUDES(mutex_) {
    MutexLock lock(mutex_);
    while (!unfinished_.empty() && since(last_answer_) < patience) {
      all_finished_.wait_for(lock, patience / 4, [this]() REQUIRES(mutex_) { return unfinished_.empty(); });
      events_.progress();
    }
    for (const Path& path : unfinished_) events_.unreadable(path, "its server gave no answer", std::nullopt);
    return unfinished_.empty();
  }

 private:
  void search(const Path& path) EXCLUDES(mutex_) {
    try {
      add(search_directory(path, events_));
    } catch (const IoError& error) {
      report_failure(path, error.code(), events_);
    }
    const MutexLock lock(mutex_);
    unfinished_.erase(path);
    last_answer_ = Clock::now();
    if (unfinished_.empty()) all_finished_.notify_all();
  }

  const SearchEvents events_;
  Mutex mutex_;
  ConditionVariable all_finished_;
  std::set<Path> unfinished_ GUARDED_BY(mutex_);
  Clock::time_point last_answer_ GUARDED_BY(mutex_) = Clock::now();
  WorkerPool pool_;
};

}  // namespace

void search_for_transactions(const std::vector<Path>& directories, unsigned workers, Duration patience,
                             const SearchEvents& events) {
  auto search = std::make_unique<TreeSearch>(workers, events);
  search->add(directories);
  // The destructor would wait for the threads that hang.
  if (!search->wait(patience)) std::ignore = search.release();
}

}  // namespace canny
