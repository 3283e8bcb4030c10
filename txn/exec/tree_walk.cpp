#include "txn/exec/tree_walk.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <queue>
#include <utility>

#include "txn/exec/retry.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

// A directory on the walk, or the parent of some tops, which has no parent itself.
struct DirectoryState {
  std::shared_ptr<DirectoryState> parent;
  uint64_t key = 0;
  size_t top = 0;
  std::string name;
  uint64_t device = 0;
  std::vector<std::pair<std::string, size_t>> files;  // to delete, with their tops
  size_t unfinished = 1;                              // its own work, and its subdirectories
  bool entered = false;
  bool stays = false;  // something below it could not be deleted
};
using FolderRef = std::shared_ptr<DirectoryState>;

// Lists ahead of deleting, and then empties the fullest directories first: a directory takes one unlink at
// a time, so the fullest decides when the whole ends.
class Walk : Immovable {
 public:
  Walk(OpenTarget& target, const std::vector<WalkRoot>& tops, ReadOnly read_only,
       std::function<bool(const std::string&)> matches)
      : target_(target),
        tops_(tops),
        read_only_(read_only),
        matches_(std::move(matches)),
        cache_(0, nullptr) {}

  std::vector<WalkResult> run() {
    std::map<uint64_t, FolderRef> parents;
    for (size_t top = 0; top < tops_.size(); ++top) {
      FolderRef& parent = parents[tops_[top].parent];
      if (!parent) parent = std::make_shared<DirectoryState>(DirectoryState{.key = next_key_++, .top = top});
      parent->files.emplace_back(tops_[top].name, top);
    }
    std::unique_lock lock(mutex_);
    for (const auto& [key, parent] : parents) schedule_listing(parent);
    idle_.wait(lock, [&] { return tasks_ == 0; });
    if (error_) std::rethrow_exception(error_);
    return std::move(findings_);
  }

 private:
  static constexpr size_t most_names_ahead = 200'000;

  [[nodiscard]] bool deletes() const { return !matches_; }

  void schedule_listing(FolderRef folder) {
    unlisted_.push_back(std::move(folder));
    add_task();
  }

  void add_task() {
    ++tasks_;
    target_.pool().submit([this] { work(); });
  }

  void work() {
    std::unique_lock lock(mutex_);
    const bool lists = !unlisted_.empty() && (full_.empty() || names_ahead_ < most_names_ahead);
    FolderRef folder = lists ? unlisted_.back() : full_.top().second;
    lists ? unlisted_.pop_back() : full_.pop();
    lock.unlock();
    std::exception_ptr error;
    try {
      lists ? list(folder) : empty(std::move(folder));
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (!error_) error_ = std::move(error);
    if (--tasks_ == 0) idle_.notify_all();
  }

  DirectoryRef open(const DirectoryState& folder) {
    std::vector<const DirectoryState*> closed;
    const DirectoryState* at = &folder;
    DirectoryRef directory;
    for (; at->parent && (directory = cache_.find(at->key)) == nullptr; at = at->parent.get())
      closed.push_back(at);
    if (!directory) directory = tops_[at->top].open_parent();
    if (!directory) throw IoError(ENOENT, "open", folder.name);
    for (; !closed.empty(); closed.pop_back()) {
      directory = cache_.insert(closed.back()->key, directory->open_directory(closed.back()->name));
    }
    return directory;
  }

  // Runs a step on one entry, and notes its failure. What is already gone is no failure.
  bool attempt(DirectoryState& folder, const std::string& name, size_t top,
               const std::function<void()>& step) {
    try {
      retry_transient(target_.options(), step);
      return true;
    } catch (const IoError& error) {
      if (is_transient(error)) throw;
      if (error.code() != ENOENT && deletes()) note(folder, name, top, error.code());
      return false;
    }
  }

  void note(DirectoryState& folder, const std::string& name, size_t top, int error) {
    std::string path = folder.parent ? name : "";
    for (const DirectoryState* at = &folder; at->parent && at->parent->parent; at = at->parent.get()) {
      path.insert(0, at->name + "/");
    }
    const std::lock_guard lock(mutex_);
    folder.stays = true;
    findings_.push_back({top, std::move(path), error});
  }

  std::vector<DirectoryItem> enter(DirectoryState& folder) {
    const DirectoryRef parent = open(*folder.parent);
    const Attributes attributes = parent->at(folder.name).stat();
    folder.device = attributes.device;
    const uint64_t above = folder.parent->parent ? folder.parent->device : parent->metadata().stat().device;
    if (attributes.device != above) throw IoError(EXDEV, "enter", folder.name);
    if (read_only_ == ReadOnly::override && (attributes.mode & S_IRWXU) != S_IRWXU &&
        attributes.uid == ::geteuid()) {
      parent->at(folder.name).set_permissions(attributes.permissions() | S_IRWXU);
    }
    try {
      return open(folder)->list();
    } catch (const IoError& error) {
      if (error.code() != EACCES) throw;
      return {};  // It may be empty, and then it can go.
    }
  }

  void list(const FolderRef& folder) {
    std::vector<FolderRef> subdirectories;
    const auto sort_in = [&](std::string name, uint32_t type, size_t top) {
      if (type == 0) attempt(*folder, name, top, [&] { type = open(*folder)->at(name).stat().type(); });
      if (!deletes() && folder->parent && matches_(name)) return note(*folder, name, top, 0);
      if (type == S_IFDIR) {
        subdirectories.push_back(
            std::make_shared<DirectoryState>(DirectoryState{folder, next_key_++, top, std::move(name)}));
      } else if (type != 0 && deletes()) {
        folder->files.emplace_back(std::move(name), top);
      }
    };
    if (folder->parent) {
      std::vector<DirectoryItem> items;
      folder->entered = attempt(*folder->parent, folder->name, folder->top, [&] { items = enter(*folder); });
      if (!deletes() && target_.options().cancelled()) throw Cancelled();
      for (DirectoryItem& item : items) sort_in(std::move(item.name), item.type, folder->top);
    } else {
      for (auto& [name, top] : std::exchange(folder->files, {}))
        sort_in(std::move(name), tops_[top].type, top);
    }

    std::unique_lock lock(mutex_);
    folder->unfinished += subdirectories.size();
    for (FolderRef& subdirectory : subdirectories) schedule_listing(std::move(subdirectory));
    if (folder->files.empty()) {
      lock.unlock();
      return finish(folder);
    }
    names_ahead_ += folder->files.size();
    full_.emplace(folder->files.size(), folder);
    add_task();
  }

  void empty(FolderRef folder) {
    const auto files = std::exchange(folder->files, {});
    for (const auto& file : files) {
      attempt(*folder, file.first, file.second, [&] { open(*folder)->unlink(file.first); });
      target_.pool().pace();
    }
    names_ahead_ -= files.size();
    finish(std::move(folder));
  }

  // Removes each directory whose last piece of work this was. A loop, since the chain may be very long.
  void finish(FolderRef folder) {
    for (; folder->parent; folder = FolderRef(folder->parent)) {
      {
        const std::lock_guard lock(mutex_);
        if (--folder->unfinished > 0) return;
        if (folder->stays) folder->parent->stays = true;
      }
      if (deletes() && folder->entered && !folder->stays) remove_emptied(*folder);
      cache_.erase(folder->key);
    }
  }

  // A file that is open elsewhere lingers under another name, as .nfsXXXX. A reader may be about to close it.
  void remove_emptied(DirectoryState& folder) {
    constexpr int tries = 4;
    Backoff backoff(100ms, 1s);
    std::vector<DirectoryItem> lingering;
    for (int i = 0; i < tries; ++i) {
      if (i > 0) backoff.sleep();
      attempt(*folder.parent, folder.name, folder.top, [&] {
        lingering.clear();
        try {
          open(*folder.parent)->remove_directory(folder.name);
        } catch (const IoError& error) {
          if (error.code() != ENOTEMPTY && error.code() != EEXIST) throw;
          lingering = open(folder)->list();
          if (lingering.empty()) open(*folder.parent)->remove_directory(folder.name);
        }
      });
      if (lingering.empty()) return;
    }
    for (const DirectoryItem& item : lingering) note(folder, item.name, folder.top, EBUSY);
    const std::lock_guard lock(mutex_);
    folder.parent->stays = true;
  }

  OpenTarget& target_;
  const std::vector<WalkRoot>& tops_;
  const ReadOnly read_only_;
  const std::function<bool(const std::string&)> matches_;  // empty when deleting
  DirectoryCache cache_;
  std::atomic<uint64_t> next_key_ = 1;
  std::atomic<size_t> names_ahead_ = 0;

  std::mutex mutex_;  // guards the rest, and each folder's `unfinished` and `stays`
  std::condition_variable idle_;
  std::vector<FolderRef> unlisted_;
  std::priority_queue<std::pair<size_t, FolderRef>> full_;
  size_t tasks_ = 0;
  std::vector<WalkResult> findings_;
  std::exception_ptr error_;
};

}  // namespace

std::vector<WalkResult> delete_trees(OpenTarget& target, const std::vector<WalkRoot>& tops,
                                     ReadOnly read_only) {
  return Walk(target, tops, read_only, nullptr).run();
}

std::vector<WalkResult> search_trees(OpenTarget& target, const std::vector<WalkRoot>& tops,
                                     const std::function<bool(const std::string&)>& matches) {
  return Walk(target, tops, ReadOnly::respect, matches).run();
}

}  // namespace canny
