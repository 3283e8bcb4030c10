#include "txn/exec/tree_walk.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <exception>
#include <map>
#include <memory>
#include <queue>
#include <span>
#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/mutex.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

struct WalkFile {
  std::string name;
  size_t root_index = 0;  // The file belongs to this root.
};

// Holds the state of one directory in a walk. The directory that contains some of the roots also has such a
// state. That state has no `parent`, and its directory is neither listed nor removed.
struct WalkDirectory {
  std::shared_ptr<WalkDirectory> parent;
  uint64_t cache_key = 0;
  size_t root_index = 0;
  std::string name;
  uint64_t device = 0;
  std::vector<WalkFile> files;  // These are to be deleted.
  bool was_entered = false;

  // The walk's mutex guards the next two fields until `unfinished` reaches 0. After that, only the thread
  // that finishes the directory uses them.

  // This counts the unfinished subdirectories, plus one until the directory's own files have been handled.
  size_t unfinished = 1;
  // This is true if something below the directory could not be deleted.
  bool has_leftovers = false;
};
using WalkDirectoryRef = std::shared_ptr<WalkDirectory>;

// The NFS client looks up a name that it has not cached before it removes the name, and holds the lock of the
// directory during both. So each such name doubles the time of its removal.
bool gains_from_cached_names(const Directory& directory, size_t names) {
  return names >= tuning::min_names_to_cache && directory.file_system() == FileSystem::nfs;
}

// Runs one deletion or one search. Each task on the worker pool either lists one directory, or deletes the
// files of one directory.
//
// A directory accepts only one unlink at a time, so the directory with the most files decides when a deletion
// ends. The walk therefore lists ahead of deleting, and then deletes in the largest directories first.
class TreeWalk : Immovable {
 public:
  // The walk searches if `matches` is set, and deletes if `matches` is empty.
  TreeWalk(OpenTarget& target, const std::vector<WalkRoot>& roots, OnUnwritableDirectory read_only,
           std::function<bool(const std::string&)> matches)
      : target_(target),
        roots_(roots),
        read_only_(read_only),
        matches_(std::move(matches)),
        cache_(0, nullptr) {}

  std::vector<WalkEntry> run() {
    std::map<uint64_t, WalkDirectoryRef> parents;
    for (size_t index = 0; index < roots_.size(); ++index) {
      WalkDirectoryRef& parent = parents[roots_[index].parent_key];
      if (!parent)
        parent = std::make_shared<WalkDirectory>(
            WalkDirectory{.cache_key = next_cache_key_++, .root_index = index});
      parent->files.push_back({roots_[index].name, index});
    }
    MutexLock lock(mutex_);
    for (const auto& [key, parent] : parents) schedule_listing(parent);
    all_tasks_done_.wait(lock, [&]() REQUIRES(mutex_) { return unfinished_tasks_ == 0; });
    if (error_) std::rethrow_exception(error_);
    return std::move(results_);
  }

 private:
  [[nodiscard]] bool is_deleting() const { return !matches_; }

  void schedule_listing(WalkDirectoryRef directory) REQUIRES(mutex_) {
    to_list_.push_back(std::move(directory));
    submit_task();
  }

  // Call this function once for each directory that is added to `to_list_` or `to_empty_`.
  void submit_task() REQUIRES(mutex_) {
    ++unfinished_tasks_;
    target_.pool().submit([this] { run_task(); });
  }

  void run_task() {
    MutexLock lock(mutex_);
    const bool should_list =
        !to_list_.empty() && (to_empty_.empty() || pending_unlinks_ < tuning::max_walk_pending_unlinks);
    WalkDirectoryRef directory;
    if (should_list) {
      directory = to_list_.back();
      to_list_.pop_back();
    } else {
      directory = to_empty_.top().second;
      to_empty_.pop();
    }
    lock.unlock();

    std::exception_ptr error;
    try {
      if (should_list) {
        list(directory);
      } else {
        delete_files(std::move(directory));
      }
    } catch (...) {
      error = std::current_exception();
    }

    lock.lock();
    if (!error_) error_ = std::move(error);
    --unfinished_tasks_;
    if (unfinished_tasks_ == 0) all_tasks_done_.notify_all();
  }

  // Opens the directory, starting from its nearest ancestor in the cache.
  DirectoryRef open(const WalkDirectory& directory) {
    std::vector<const WalkDirectory*> to_open;
    const WalkDirectory* ancestor = &directory;
    DirectoryRef opened;
    while (ancestor->parent) {
      opened = cache_.find(ancestor->cache_key);
      if (opened) break;
      to_open.push_back(ancestor);
      ancestor = ancestor->parent.get();
    }
    if (!opened) opened = roots_[ancestor->root_index].open_parent();
    if (!opened) throw IoError(ENOENT, "open", directory.name);
    while (!to_open.empty()) {
      opened = cache_.insert(to_open.back()->cache_key, opened->open_directory(to_open.back()->name));
      to_open.pop_back();
    }
    return opened;
  }

  // Runs an action on the entry `name` of `directory`, with retries. Returns false if the action fails
  // permanently. A deletion then reports the entry, unless the entry no longer exists.
  bool attempt(WalkDirectory& directory, const std::string& name, size_t root_index,
               const std::function<void()>& action) {
    try {
      retry_transient(target_.options(), action);
      return true;
    } catch (const IoError& error) {
      if (is_transient(error)) throw;
      if (error.code() != ENOENT && is_deleting()) add_result(directory, name, root_index, error.code());
      return false;
    }
  }

  void add_result(WalkDirectory& directory, const std::string& name, size_t root_index, int error) {
    // The path is relative to the root, so it does not include the root's own name.
    std::string path = directory.parent ? name : "";
    for (const WalkDirectory* ancestor = &directory; ancestor->parent && ancestor->parent->parent;
         ancestor = ancestor->parent.get()) {
      path.insert(0, ancestor->name + "/");
    }
    const MutexLock lock(mutex_);
    directory.has_leftovers = true;
    results_.push_back({root_index, std::move(path), error});
  }

  // Returns the entries of the directory. Throws EXDEV if the directory is on another file system.
  std::vector<DirectoryItem> enter(WalkDirectory& directory) {
    const DirectoryRef parent = open(*directory.parent);
    // A device number never changes, so only the mode is worth a round trip.
    const bool needs_mode = read_only_ == OnUnwritableDirectory::override;
    const Attributes attributes =
        parent->at(directory.name).stat(needs_mode ? Freshness::cached : Freshness::cached_only);
    directory.device = attributes.device;
    const bool is_root = !directory.parent->parent;
    const uint64_t parent_device =
        is_root ? parent->metadata().stat(Freshness::cached_only).device : directory.parent->device;
    if (attributes.device != parent_device) throw IoError(EXDEV, "enter", directory.name);
    if (needs_mode && (attributes.mode & S_IRWXU) != S_IRWXU && attributes.uid == ::geteuid()) {
      parent->at(directory.name).set_permissions(attributes.permissions() | S_IRWXU);
    }
    try {
      const DirectoryRef opened = open(directory);
      std::vector<DirectoryItem> items = opened->list();
      // A listing may update the directory's access time, which a server on XFS counts as a change. The
      // client would learn of that from the first removal, and then look up every name again. A second
      // listing notices the change and caches the names afresh. If nothing has changed, it costs only one
      // round trip.
      if (is_deleting() && gains_from_cached_names(*opened, items.size())) items = opened->list();
      return items;
    } catch (const IoError& error) {
      if (error.code() != EACCES) throw;
      // An unreadable directory may be empty, and then it can still be removed.
      return {};
    }
  }

  // Adds one entry of `directory` to the results, to `subdirectories`, or to the files to delete.
  void classify(const WalkDirectoryRef& directory, DirectoryItem item, size_t root_index,
                std::vector<WalkDirectoryRef>& subdirectories) {
    if (item.type == 0) {
      attempt(*directory, item.name, root_index,
              [&] { item.type = open(*directory)->at(item.name).stat().type(); });
    }
    if (!is_deleting() && directory->parent && matches_(item.name)) {
      add_result(*directory, item.name, root_index, 0);
    } else if (item.type == S_IFDIR) {
      subdirectories.push_back(std::make_shared<WalkDirectory>(
          WalkDirectory{directory, next_cache_key_++, root_index, std::move(item.name)}));
    } else if (item.type != 0 && is_deleting()) {
      directory->files.push_back({std::move(item.name), root_index});
    }
  }

  void list(const WalkDirectoryRef& directory) {
    std::vector<WalkDirectoryRef> subdirectories;
    if (directory->parent) {
      std::vector<DirectoryItem> items;
      directory->was_entered = attempt(*directory->parent, directory->name, directory->root_index,
                                       [&] { items = enter(*directory); });
      if (!is_deleting() && target_.options().cancelled()) throw Cancelled();
      for (DirectoryItem& item : items)
        classify(directory, std::move(item), directory->root_index, subdirectories);
    } else {
      // For the parent of some roots, run() has put those roots in `files`, whatever their types are.
      for (auto& [name, index] : std::exchange(directory->files, {}))
        classify(directory, {std::move(name), roots_[index].type}, index, subdirectories);
    }

    MutexLock lock(mutex_);
    directory->unfinished += subdirectories.size();
    for (WalkDirectoryRef& subdirectory : subdirectories) schedule_listing(std::move(subdirectory));
    if (directory->files.empty()) {
      lock.unlock();
      finish(directory);
      return;
    }
    pending_unlinks_ += directory->files.size();
    to_empty_.emplace(directory->files.size(), directory);
    submit_task();
  }

  void unlink_each(WalkDirectory& directory, std::span<const WalkFile> files) {
    for (const WalkFile& file : files) {
      attempt(directory, file.name, file.root_index, [&] { open(directory)->unlink(file.name); });
      target_.pool().pause_if_over_limit();
    }
  }

  // While one thread removes a batch of files, others look up the names of the next batch. That costs nothing
  // for a name that is cached. They must not look up the same batch, because the client renames a file that
  // is in use instead of removing it. If a lookup fails, the removal meets the same error and reports it.
  void unlink_with_lookups_ahead(WalkDirectory& directory, std::span<const WalkFile> files) {
    // The client drops its cached names if the first removal shows that the directory has changed.
    unlink_each(directory, files.first(1));
    files = files.subspan(1);
    for (std::span<const WalkFile> batch; !batch.empty() || !files.empty();) {
      const auto next = files.first(std::min(files.size(), tuning::lookup_ahead_batch));
      target_.pool().for_each(1 + next.size(), [&](size_t i) {
        if (i == 0) return unlink_each(directory, batch);
        ignore_io_error(
            [&] { static_cast<void>(open(directory)->at(next[i - 1].name).find(Freshness::cached_only)); });
      });
      batch = next;
      files = files.subspan(next.size());
    }
  }

  void delete_files(WalkDirectoryRef directory) {
    const std::vector<WalkFile> files = std::exchange(directory->files, {});
    bool should_look_ahead = false;
    ignore_io_error([&] { should_look_ahead = gains_from_cached_names(*open(*directory), files.size()); });
    if (should_look_ahead) {
      unlink_with_lookups_ahead(*directory, files);
    } else {
      unlink_each(*directory, files);
    }
    pending_unlinks_ -= files.size();
    finish(std::move(directory));
  }

  // Records that the directory's own files have been handled. If it has no unfinished subdirectories, the
  // directory is finished, and that may finish its parent too. This is a loop and not a recursion, because a
  // tree may be very deep.
  void finish(WalkDirectoryRef directory) {
    for (; directory->parent; directory = WalkDirectoryRef(directory->parent)) {
      {
        const MutexLock lock(mutex_);
        --directory->unfinished;
        if (directory->unfinished > 0) return;
        if (directory->has_leftovers) directory->parent->has_leftovers = true;
      }
      if (is_deleting() && directory->was_entered && !directory->has_leftovers) remove_emptied(*directory);
      cache_.erase(directory->cache_key);
    }
  }

  // A deleted file that is still open can remain in the directory under another name, such as .nfsXXXX. Its
  // reader may be about to close it, so the removal is tried several times.
  void remove_emptied(WalkDirectory& directory) {
    Backoff backoff(tuning::walk_rmdir_initial_delay, tuning::walk_rmdir_max_delay);
    std::vector<DirectoryItem> remaining;
    for (int i = 0; i < tuning::walk_rmdir_attempts; ++i) {
      if (i > 0) backoff.sleep();
      attempt(*directory.parent, directory.name, directory.root_index, [&] {
        remaining.clear();
        try {
          open(*directory.parent)->remove_directory(directory.name);
        } catch (const IoError& error) {
          if (error.code() != ENOTEMPTY && error.code() != EEXIST) throw;
          remaining = open(directory)->list();
          if (remaining.empty()) open(*directory.parent)->remove_directory(directory.name);
        }
      });
      if (remaining.empty()) return;
    }
    for (const DirectoryItem& item : remaining) add_result(directory, item.name, directory.root_index, EBUSY);
    const MutexLock lock(mutex_);
    directory.parent->has_leftovers = true;
  }

  OpenTarget& target_;
  const std::vector<WalkRoot>& roots_;
  const OnUnwritableDirectory read_only_;
  const std::function<bool(const std::string&)> matches_;
  DirectoryCache cache_;
  std::atomic<uint64_t> next_cache_key_ = 1;
  std::atomic<size_t> pending_unlinks_ = 0;  // This counts the files that are listed and not yet deleted.

  Mutex mutex_;
  ConditionVariable all_tasks_done_;
  std::vector<WalkDirectoryRef> to_list_ GUARDED_BY(mutex_);
  // This queue is ordered by the number of files in each directory.
  std::priority_queue<std::pair<size_t, WalkDirectoryRef>> to_empty_ GUARDED_BY(mutex_);
  size_t unfinished_tasks_ GUARDED_BY(mutex_) = 0;
  std::vector<WalkEntry> results_ GUARDED_BY(mutex_);
  std::exception_ptr error_ GUARDED_BY(mutex_);  // This is the first exception of any task.
};

}  // namespace

std::vector<WalkEntry> delete_trees(OpenTarget& target, const std::vector<WalkRoot>& roots,
                                    OnUnwritableDirectory read_only) {
  return TreeWalk(target, roots, read_only, nullptr).run();
}

std::vector<WalkEntry> search_trees(OpenTarget& target, const std::vector<WalkRoot>& roots,
                                    const std::function<bool(const std::string&)>& matches) {
  return TreeWalk(target, roots, OnUnwritableDirectory::respect, matches).run();
}

}  // namespace canny
