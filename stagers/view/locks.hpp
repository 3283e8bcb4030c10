// Implements fcntl and flock locks for a view that has direct files. A lock on a direct file must reach the
// target. If a view has no direct files, the kernel handles all locks by itself and this code is not used.
//
// FUSE sends either all lock requests or none, so this code must also handle the locks on other files. Each
// lock owner gets its own file descriptor for each inode, and the kernel's locks on these descriptors do the
// work. For a direct file, the descriptor refers to the file on the target. For any other file, it refers to
// an empty memfd that stands in for the inode.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "txn/base/activity.hpp"
#include "txn/base/mutex.hpp"
#include "txn/tree/workspace.hpp"

namespace canny::view {

// One owner's descriptor for one inode.
class LockHandle : Immovable {
 public:
  // Opens the direct file again. If `direct` is null, it opens the memfd of `other`, or a new memfd.
  LockHandle(const File* direct, const LockHandle* other);
  ~LockHandle();

  // Each returns 0 or an errno.
  [[nodiscard]] int lock_range(int command, struct flock& range) const;
  [[nodiscard]] int lock_file(int how) const;

 private:
  // A waiting job repeats its lock calls, so they must never count as progress. That would hide a target
  // whose writes hang from the watchdog.
  const activity::CallRole role_;
  std::optional<File> file_;
};

// Keeps the file descriptors of the lock owners. Any thread may call its functions.
class FileLocks {
 public:
  // fcntl(2) takes record locks, and flock(2) takes locks on a whole file.
  enum class Kind { record, whole_file };

  // Returns the descriptor that holds this owner's locks on the file, and opens it on first use.
  std::shared_ptr<const LockHandle> handle_for(const OpenFile& file, Kind kind, uint64_t owner);
  // Releases the owner's record locks on the inode. Call it at each close(2), as POSIX requires.
  void release_records(InodeId inode, uint64_t owner);
  // Releases the locks of each owner that first locked through this handle. Call it at the last close of the
  // handle, because the kernel sends no unlock request for open file description (OFD) locks.
  void release_for_handle(const OpenFile& file);

 private:
  struct Holder {
    std::shared_ptr<const LockHandle> handle;
    const OpenFile* first_open_file = nullptr;
  };

  Mutex mutex_;
  std::map<InodeId, std::map<std::pair<Kind, uint64_t>, Holder>> owners_ GUARDED_BY(mutex_);
};

}  // namespace canny::view
