// The first half of a merge. It finds the coordinator's inode for each inode of a part, and adds everything
// that the part has staged to the coordinator's tree. The second half, in merge.cpp, gives the imported
// inodes their names. The shipper deletes any staged copy that gets no name.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include "txn/merge/base_snapshot.hpp"
#include "txn/ship/manifest_writer.hpp"
#include "txn/tree/tree_context.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

// The caller holds the tree's lock for the whole life of this object. The constructor releases the lock while
// it waits for the target.
class StagedImport : Immovable {
 public:
  StagedImport(TreeContext& context, ManifestWriter& manifest_writer, TreeLock& lock,
               const ChangeTree& theirs, BaseVersion base) REQUIRES(tree_mutex);

  // Returns the coordinator's inode for an inode of the part, or null if the coordinator no longer has one.
  // For a new inode, this is the imported copy, unless set_counterpart() has chosen another inode.
  [[nodiscard]] Inode* counterpart(const Inode& theirs) const;
  // Returns the new inode that owns what the part staged for `theirs`, or null if the part staged nothing for
  // it. For an old file, the copy is a different inode from the counterpart.
  [[nodiscard]] Inode* copy_of(const Inode& theirs) const;
  // Returns true if an old inode is no longer as the part found it. Another node, the job's script or an
  // unrelated process has changed it.
  [[nodiscard]] bool was_changed_elsewhere(const Inode& theirs) const {
    return changed_elsewhere_.contains(theirs.id);
  }

  // Makes a new directory of the part stand for a directory that the coordinator already has.
  void set_counterpart(const Inode& theirs, Inode& ours) REQUIRES(tree_mutex);
  // Logs the imported copies in the manifest, and passes them to the shipper.
  void finish() REQUIRES(tree_mutex);

  // Returns the entries that the import has added to the coordinator's directories. See MergeReport::stale.
  [[nodiscard]] const Workspace::StaleNames& stale() const { return stale_; }

 private:
  Inode* find_new_directory_of_twin(const Inode& theirs, Inode& parent) REQUIRES(tree_mutex);
  void move_out_of_twin(const StagedLocation& location) REQUIRES(tree_mutex);
  Inode* find_old_inode(const Inode& theirs) REQUIRES(tree_mutex);
  void match(const Inode& theirs) REQUIRES(tree_mutex);
  void copy(const Inode& theirs) REQUIRES(tree_mutex);
  void set_staged_location(const Inode& theirs, Inode& ours) REQUIRES(tree_mutex);
  void log_staging_directories() REQUIRES(tree_mutex);
  Inode* pin(Inode* inode) REQUIRES(tree_mutex);

  TreeContext& context_;
  ManifestWriter& manifest_writer_;
  ChangeTree& tree_;
  TreeLock& lock_;
  const BaseVersion base_;

  // The keys of these three are ids in the part's tree.
  std::unordered_map<InodeId, Inode*> counterparts_;
  std::map<InodeId, Inode*> copies_;
  std::set<InodeId> changed_elsewhere_;

  std::deque<InodePin> pins_;
  // These old directories of the part are twins of new ones of the coordinator. See ChangeTree::OpenSteps.
  std::set<InodeId> twins_;
  Workspace::StaleNames stale_;
};

}  // namespace canny
