// Where the shipper writes down what it is about to do to staged names, and what it has done.
#pragma once

#include "txn/tree/inode.hpp"

namespace canny {

// The tree is locked. On return the record is durable.
class StagingJournal : Immovable {
 public:
  virtual ~StagingJournal() = default;

  // Where the node's staged copy is, or may be.
  virtual void record(const Inode& inode) = 0;
  // For a change that goes beyond that.
  virtual void record_all() = 0;
};

}  // namespace canny
