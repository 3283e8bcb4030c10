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

class Agenda {
 public:
  enum class Kind { directory_name, other_name, small_fill, bulk_fill };

  struct Job {
    Kind kind = Kind::small_fill;
    NodeId node = no_node;
    NodeId lane = no_node;  // for names
  };

  void add(const Job& job);
  // The job's lane stays taken until it is freed.
  std::optional<Job> take(bool may_be_bulk);
  void free_lane(NodeId lane);
  // Takes out the files that wait in a lane.
  std::deque<NodeId> clear_files(NodeId lane);

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] size_t startable(size_t most_bulk) const;
  [[nodiscard]] bool has_lane(NodeId lane) const { return lanes_.contains(lane); }
  [[nodiscard]] size_t files_in(NodeId lane) const;
  // It may say too few once the lane that filled last has run low.
  [[nodiscard]] size_t files_in_fullest() const { return files_in(fullest_); }
  [[nodiscard]] bool has_bulk() const { return !bulk_.empty(); }

 private:
  struct Lane {
    std::deque<NodeId> directories;
    std::deque<NodeId> files;
    bool is_taken = false;

    [[nodiscard]] size_t urgency() const { return files.size() + (directories.empty() ? 0 : SIZE_MAX / 2); }
  };

  void offer(NodeId id);

  std::unordered_map<NodeId, Lane> lanes_;
  std::set<std::pair<size_t, NodeId>> free_;  // by urgency
  std::deque<NodeId> small_;
  std::deque<NodeId> bulk_;
  size_t size_ = 0;
  NodeId fullest_ = no_node;
};

}  // namespace canny
