// The first half of a merge: finds the coordinator's node for each of a part's, and takes over all that the
// part has staged. What is not then given a name, the shipper deletes.
#pragma once

#include <unordered_map>

#include "txn/engine.hpp"

namespace canny {

// How far the coordinator's tree had got when the parts were given their base.
struct BaseVersion {
  InodeId next_id = no_inode;
  uint64_t changes = 0;
};

// The tree is locked throughout its life, but for waits for the target.
class StagedImport : Immovable {
 public:
  StagedImport(const Works& works, TreeLock& lock, const ChangeTree& theirs, BaseVersion base);

  // Null if the coordinator no longer has it. For a new node, this is its staged copy.
  [[nodiscard]] Inode* counterpart(const Inode& theirs) const;
  // Null if it has none. For an old file it is a new node, with the bytes that were staged.
  [[nodiscard]] Inode* copy_of(const Inode& theirs) const;
  // True if the node is not as the part found it: another node, the script or a stranger has changed it.
  [[nodiscard]] bool has_rival(const Inode& theirs) const { return rivalled_.contains(theirs.id); }

  // From now on a new directory stands for one that the coordinator has already.
  void identify(const Inode& theirs, Inode& ours);
  // Logs the copies, and hands them to the shipper.
  void finish();

 private:
  void match(const Inode& theirs);
  void copy(const Inode& theirs);
  void put_in_place(const Inode& theirs, Inode& ours);
  void announce_places();
  Inode* hold(Inode* inode);

  const Works& works_;
  ChangeTree& tree_;
  TreeLock& lock_;
  const BaseVersion base_;
  std::unordered_map<InodeId, Inode*> counterparts_;
  std::map<InodeId, Inode*> copies_;
  std::set<InodeId> rivalled_;
  std::deque<InodePin> pins_;
};

}  // namespace canny
