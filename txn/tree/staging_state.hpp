// The fields of an inode that the classes in txn/ship own. They are stored in the inode because a transaction
// may hold millions of inodes, and a separate table would cost much more memory.
#pragma once

#include <memory>
#include <string>

#include "txn/base/basics.hpp"

namespace canny {

struct Inode;
class RunningChecksum;

// A name on the target, in an old directory or in the staged copy of a new one.
struct StagedLocation {
  Inode* directory = nullptr;
  std::string name;

  explicit operator bool() const { return directory != nullptr; }
  bool operator==(const StagedLocation&) const = default;
};

// This describes the inode's staged copy, which is its hidden copy on the target. The staged copy of an old
// file holds only the bytes that were written. NameOperations owns the first four fields, and FileTransfer
// owns the other two.
struct StagingState {
  StagedLocation location;  // This is empty if there is no staged copy.
  // This is the destination of a rename that has begun, and that may or may not have taken effect.
  std::unique_ptr<StagedLocation> pending_rename;
  // This counter grows whenever an existing copy is moved, swapped or removed, and it is odd while a rename
  // is in flight.
  uint32_t generation = 0;
  bool may_not_exist = false;  // A create or a remove has begun, and canny has not seen it succeed.

  bool is_stale = false;        // The copy's size or attributes are out of date. Any change sets this.
  bool is_replacement = false;  // The copy has been given the attributes of the old file that it replaces.
};

// FileTransfer owns this, in a transaction with checksums. It describes the bytes that have shipped.
struct StagedChecksum {
  // This covers all data in the staged copy. It is null if the bytes did not ship in order.
  std::shared_ptr<const RunningChecksum> running;
  // This is empty if it is not known. It is the file's checksum only if the file has no unshipped changes.
  std::string sha256;
};

// The scheduler owns this.
struct ScheduleState {
  bool is_queued = false;        // The inode is in the delay queue or in the work queue.
  bool is_busy = false;          // A worker is working on the inode.
  bool has_flush_timer = false;  // The file is open, and waits for more bytes before it ships.
  bool is_flush_due = false;     // The flush timer has expired, so the bytes written so far may ship.
};

// These figures go into the manifest, for reports.
struct TransferStatistics {
  Duration transfer_time{};
  uint32_t shipped_at_ms = 0;
  bool was_hedged = false;
};

}  // namespace canny
