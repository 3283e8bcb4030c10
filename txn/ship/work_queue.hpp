// The shipper's work that could start now, in the order that ends soonest.
//
// A directory takes one change of a name at a time, so each has a lane that one worker holds, and the fullest
// lane decides when the whole ends. Subdirectories go first, since they open further lanes.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

class WorkQueue {
 public:
  enum class Kind { directory_name, other_name, small_fill, bulk_fill };

  struct Job {
    Kind kind = Kind::small_fill;
    InodeId inode = no_inode;
    InodeId lane = no_inode;  // for names
  };

  void add(const Job& job);
  // The job's lane stays taken until it is freed.
  std::optional<Job> take(bool may_be_bulk);
  void free_lane(InodeId lane);
  // Takes out the files that wait in a lane.
  std::deque<InodeId> clear_files(InodeId lane);

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] size_t startable(size_t most_bulk) const;
  [[nodiscard]] bool has_lane(InodeId lane) const { return lanes_.contains(lane); }
  [[nodiscard]] size_t files_in(InodeId lane) const;
  // It may say too few once the lane that filled last has run low.
  [[nodiscard]] size_t files_in_fullest() const { return files_in(fullest_); }
  [[nodiscard]] bool has_bulk() const { return !bulk_.empty(); }

 private:
  struct Lane {
    std::deque<InodeId> directories;
    std::deque<InodeId> files;
    bool is_taken = false;

    [[nodiscard]] size_t urgency() const { return files.size() + (directories.empty() ? 0 : SIZE_MAX / 2); }
  };

  void offer(InodeId id);

  std::unordered_map<InodeId, Lane> lanes_;
  std::set<std::pair<size_t, InodeId>> free_;  // by urgency
  std::deque<InodeId> small_;
  std::deque<InodeId> bulk_;
  size_t size_ = 0;
  InodeId fullest_ = no_inode;
};

}  // namespace canny
