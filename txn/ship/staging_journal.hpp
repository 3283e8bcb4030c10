// A resumed transaction records in a journal what it is about to do to staged names, and what it has done. If
// the process is killed, the next `canny commit` can then find every staged copy.
#pragma once

#include "txn/tree/inode.hpp"

namespace canny {

// When a call returns, its record is durable.
class StagingJournal : Immovable {
 public:
  virtual ~StagingJournal() = default;

  // Records where the inode's staged copy is, or may be.
  virtual void record(const Inode& inode) REQUIRES(tree_mutex) = 0;
  // Records the whole tree. Use this after a change to more than one inode's location.
  virtual void record_all() REQUIRES(tree_mutex) = 0;
};

}  // namespace canny
