// The tree lock. One mutex guards a change tree, all of its inodes, and the queues of the shipper.
#pragma once

#include <mutex>

#include "txn/base/basics.hpp"
#include "txn/base/mutex.hpp"
#include "txn/base/process.hpp"

namespace canny {

class ChangeTree;

// Each ChangeTree has a mutex of its own, but an inode does not point to its tree. The thread-safety
// annotations therefore name this object, which stands for the mutex of whichever tree the code is working
// on.
class CAPABILITY("mutex") TreeMutexTag {};
inline constexpr TreeMutexTag tree_mutex;

// Holds a tree's mutex until the end of the scope.
//
// A function that takes a `TreeLock&` may release the lock while it waits for the target, and holds it again
// on return. Other threads may change the tree in that time, and may free any inode that is not pinned. The
// same is true for the functions of a class that stores a `TreeLock&`. No other function releases its
// caller's lock.
class SCOPED_CAPABILITY TreeLock : public std::unique_lock<std::mutex> {
 public:
  explicit TreeLock(const ChangeTree& tree) ACQUIRE(tree_mutex);
  TreeLock(const TreeLock&) = delete;
  TreeLock& operator=(const TreeLock&) = delete;
  ~TreeLock() RELEASE() = default;

  void lock() ACQUIRE(tree_mutex) NO_THREAD_SAFETY_ANALYSIS { unique_lock::lock(); }
  void unlock() RELEASE(tree_mutex) NO_THREAD_SAFETY_ANALYSIS { unique_lock::unlock(); }
};

// Releases the tree lock until the end of the scope.
class SCOPED_CAPABILITY TreeUnlock : Immovable {
 public:
  // Work on the target may block, so by default another thread takes over reading the job's requests. That
  // hand-over is not worth its cost for brief work on a local disk.
  enum class For { target, local_work };

  explicit TreeUnlock(TreeLock& lock, For purpose = For::target) RELEASE(tree_mutex) : lock_(lock) {
    lock.unlock();
    if (purpose == For::target) before_blocking();
  }
  ~TreeUnlock() RELEASE() { lock_.lock(); }

 private:
  TreeLock& lock_;
};

// Runs `action` with the tree lock released, and returns its result.
template <class Action>
auto without_lock(TreeLock& lock, Action action) REQUIRES(tree_mutex) {
  const TreeUnlock unlocked(lock);
  return action();
}

}  // namespace canny
