// The first half of a merge: finds the coordinator's node for each of a part's, and takes over all that the
// part has staged. What is not then given a name, the shipper deletes.
#pragma once

#include <unordered_map>

#include "txn/engine.hpp"

namespace canny {

// How far the coordinator's tree had got when the parts were given their base.
struct BaseMark {
  NodeId next_id = no_node;
  uint64_t changes = 0;
};

// The tree is locked throughout its life, but for waits for the target.
class Adoption : Immovable {
 public:
  Adoption(const Works& works, TreeLock& lock, const ChangeTree& theirs, BaseMark base);

  // Null if the coordinator no longer has it. For a new node, this is its staged copy.
  [[nodiscard]] Node* counterpart(const Node& theirs) const;
  // Null if it has none. For an old file it is a new node, with the bytes that were staged.
  [[nodiscard]] Node* copy_of(const Node& theirs) const;
  // True if the node is not as the part found it: another node, the script or a stranger has changed it.
  [[nodiscard]] bool has_rival(const Node& theirs) const { return rivalled_.contains(theirs.id); }

  // From now on a new directory stands for one that the coordinator has already.
  void identify(const Node& theirs, Node& ours);
  // Logs the copies, and hands them to the shipper.
  void finish();

 private:
  void match(const Node& theirs);
  void copy(const Node& theirs);
  void put_in_place(const Node& theirs, Node& ours);
  void announce_places();
  Node* hold(Node* node);

  const Works& works_;
  ChangeTree& tree_;
  TreeLock& lock_;
  const BaseMark base_;
  std::unordered_map<NodeId, Node*> counterparts_;
  std::map<NodeId, Node*> copies_;
  std::set<NodeId> rivalled_;
  std::deque<Pinned> pins_;
};

}  // namespace canny
