// The interface through which the change tree reaches the shipper, which is in a higher layer.
#pragma once

#include <string_view>

#include "txn/scratch/block.hpp"
#include "txn/tree/inode.hpp"
#include "txn/tree/tree_lock.hpp"

namespace canny {

class ChangeListener : Immovable {
 public:
  virtual ~ChangeListener() = default;

  // The tree calls this after each change to an inode. It may free an inode that is no longer used.
  virtual void on_changed(Inode& inode) REQUIRES(tree_mutex) = 0;
  // Stores a prefix of the bytes in scratch, and shortens `bytes` to that prefix. It waits while scratch is
  // full.
  virtual BlockRef store(TreeLock& lock, std::string_view& bytes) REQUIRES(tree_mutex) = 0;
  // Waits while too many entries are unshipped.
  virtual void wait_for_backlog(TreeLock& lock) REQUIRES(tree_mutex) = 0;
  // Waits for the shipper's running tasks. No new task starts until the caller next releases the lock.
  virtual void quiesce(TreeLock& lock) REQUIRES(tree_mutex) = 0;
  // Creates a hidden directory in an old directory under a umask of 0777, and returns the permissions it got.
  virtual uint32_t probe_umask(TreeLock& lock, Inode& directory) REQUIRES(tree_mutex) = 0;
};

}  // namespace canny
