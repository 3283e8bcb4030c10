// File locks, for a view that has direct files. Without any, the kernel keeps all locks by itself.
//
// FUSE sends either all locks or none. So each owner of locks on a node gets a descriptor of its own, and the
// kernel's locks on that do the work: of the file on the target if it is direct, or else of an empty
// stand-in.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "txn/tree/workspace.hpp"

namespace canny::view {

// Any thread may call.
class Locks {
 public:
  enum class Kind { record, whole };  // fcntl, flock

  std::shared_ptr<const Descriptor> descriptor_for(const OpenFile& file, Kind kind, uint64_t owner);
  // At each close: a process loses its record locks on the file.
  void release_records(InodeId inode, uint64_t owner);
  // At the last close of a handle. The kernel sends no unlock for an open file's own record locks (OFD).
  void release_taken_through(const OpenFile& file);

 private:
  struct Holder {
    std::shared_ptr<const Descriptor> descriptor;
    const OpenFile* first_through = nullptr;
  };

  std::mutex mutex_;
  std::map<InodeId, std::map<std::pair<Kind, uint64_t>, Holder>> owners_;
};

}  // namespace canny::view
