// The hidden names of one transaction in a bucket, as a tree in memory. The tree says where the bytes of each
// file are, and changes only by Change records. So replaying those records gives the same tree again.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/storage/handle.hpp"

namespace canny::s3 {

using NodeId = uint64_t;
// This node stands for the target. Its entries are the manifest's directory and the slots.
constexpr NodeId top_node = 1;

// This is the number of a hidden object with data. 0 is no object.
using DataId = uint64_t;
using ObjectSizes = std::map<DataId, uint64_t>;

// Says which hidden object holds a range of a file.
struct DataExtent : Extent {
  DataId object = 0;
  uint64_t object_offset = 0;

  // Returns the part that is inside the extent. The two must overlap.
  [[nodiscard]] DataExtent clipped_to(Extent extent) const;
};

// This is a file, a directory or another entry. It has exactly one name.
struct Node {
  NodeId parent = 0;
  std::string name;
  uint32_t mode = 0;
  uint64_t size = 0;
  uint64_t device = 0;
  Timestamp modified;
  // This is the text of a symlink, or the contents of a file in the manifest's directory.
  std::string bytes;
  std::map<uint64_t, DataExtent> extents;  // The key is the offset. A gap is a hole.
};

// The kinds and the order of the fields are stored; see doc/s3-protocol.md.
struct Change {
  enum class Kind : uint8_t {
    create,      // This uses all fields but `extent`.
    rename,      // This uses `parent` and `name`, and removes any node that had the name.
    remove,      // The node must have no entries.
    attributes,  // This uses `mode`, `size` and `modified`.
    write,       // This uses `extent`, `bytes` and `modified`. Without an object or bytes, it makes a hole.
  };

  Kind kind = Kind::create;
  NodeId node = 0;
  NodeId parent = 0;
  std::string name;
  uint32_t mode = 0;
  uint64_t size = 0;
  uint64_t device = 0;
  Timestamp modified;
  DataExtent extent;
  std::string bytes;
};

// The class does no locking of its own.
class StagedTree {
 public:
  StagedTree();

  // Throws an Error with ErrorKind::bad_data, and changes nothing, if the change does not fit the tree.
  void apply(const Change& change);
  // Visits the changes that would build this tree from an empty one.
  void describe(const std::function<void(const Change&)>& visit) const;

  // These return null or nothing if there is no such node.
  [[nodiscard]] const Node* find(NodeId id) const;
  [[nodiscard]] std::optional<NodeId> lookup(NodeId parent, const std::string& name) const;
  [[nodiscard]] std::vector<NodeId> entries_of(NodeId parent) const;
  [[nodiscard]] bool has_entries(NodeId parent) const;
  // Returns true if the node is `ancestor`, or lies below it.
  [[nodiscard]] bool is_within(NodeId id, NodeId ancestor) const;
  // Returns the extents that overlap the range, in order and clipped to it.
  [[nodiscard]] static std::vector<DataExtent> extents_within(const Node& node, Extent range);

  // Returns an id that no node has had in this tree.
  [[nodiscard]] NodeId next_id() const { return next_id_; }
  // Returns the objects that have lost their last use since the previous call.
  std::vector<DataId> take_unused_objects();

 private:
  Node& get(NodeId id);
  void require_place(const Change& change) const;
  void create(const Change& change);
  void rename(const Change& change);
  void remove(NodeId id);
  void write(const Change& change);
  void add_extent(Node& node, const DataExtent& extent);
  void clear(Node& node, Extent range);

  std::unordered_map<NodeId, Node> nodes_;
  std::map<std::pair<NodeId, std::string>, NodeId> names_;
  std::unordered_map<DataId, uint64_t> uses_;  // This counts the extents that refer to each object.
  std::set<DataId> unused_;
  NodeId next_id_ = top_node + 1;
};

}  // namespace canny::s3
