// The queue of work that the shipper could start now. It hands out the work in the order that finishes
// soonest.
//
// Linux allows one name operation (create, rename or remove) at a time in a directory. Each directory
// therefore has a queue of its own, which one worker holds at a time. The fullest directory decides when all
// work ends, so it is served first. Subdirectories go even before that, since each one allows more work to
// run in parallel.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <unordered_map>

#include "txn/base/basics.hpp"

namespace canny {

struct WorkItem {
  enum class Kind {
    directory_name,  // This creates, renames or removes a directory.
    other_name,      // This does the same for any other entry.
    small_transfer,
    large_transfer,
  };

  Kind kind = Kind::small_transfer;
  InodeId inode = no_inode;
  InodeId directory = no_inode;  // A name operation waits in this directory's queue.
};

// The class does no locking of its own.
class WorkQueue {
 public:
  void add(const WorkItem& item);
  // Returns the next item, if any can start. The caller holds the item's directory until release_directory().
  std::optional<WorkItem> take(bool allow_large_transfer);
  void release_directory(InodeId directory);
  // Removes and returns the entries other than subdirectories that wait in a directory's queue.
  std::deque<InodeId> take_files(InodeId directory);

  [[nodiscard]] size_t size() const { return size_; }
  // Returns how many items could start at once, counting at most this many large transfers.
  [[nodiscard]] size_t startable(size_t max_large_transfers) const;
  // Returns true if name operations in the directory are queued or running.
  [[nodiscard]] bool has_work_in(InodeId directory) const { return directories_.contains(directory); }
  [[nodiscard]] size_t files_in(InodeId directory) const;
  // This is an estimate. It is too low if the directory that was last the fullest has shrunk below another.
  [[nodiscard]] size_t files_in_fullest_directory() const { return files_in(fullest_); }
  [[nodiscard]] bool has_large_transfers() const { return !large_transfers_.empty(); }

 private:
  struct DirectoryQueue {
    std::deque<InodeId> subdirectories;
    std::deque<InodeId> files;
    bool is_held = false;

    [[nodiscard]] size_t priority() const {
      return files.size() + (subdirectories.empty() ? 0 : SIZE_MAX / 2);
    }
  };

  void make_available(InodeId directory);

  std::unordered_map<InodeId, DirectoryQueue> directories_;
  // These directories are not held, and are sorted by priority.
  std::set<std::pair<size_t, InodeId>> available_;
  std::deque<InodeId> small_transfers_;
  std::deque<InodeId> large_transfers_;
  size_t size_ = 0;
  InodeId fullest_ = no_inode;
};

}  // namespace canny
