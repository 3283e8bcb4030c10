// Lets a job change entries whose owner or group does not exist in the user namespace of the view's mount.
//
// The kernel refuses to write to, remove or rename such an inode of a FUSE mount, whatever its mode. So the
// kernel's copy of the inode gets substitute attributes: the user's own ids, and as the owner's permissions
// those that the target grants to the user. The checks that the kernel then skips are made here. stat still
// reports the real attributes.
#pragma once

#include <set>

#include "txn/base/id_map.hpp"
#include "txn/base/mutex.hpp"
#include "txn/tree/workspace.hpp"

namespace canny::view {

// Any serving thread may call.
class UnmappedIds : Immovable {
 public:
  UnmappedIds(Workspace& workspace, NamespaceIds of_mount);

  // Returns false if every id exists in the mount's namespace. The other functions then do nothing.
  [[nodiscard]] bool are_possible() const { return are_possible_; }

  // Returns the attributes that the kernel must keep for the inode, if they differ from the real ones.
  [[nodiscard]] std::optional<Attributes> substitute_for(const InodeInfo& inode) const;

  // Records a change of mode that the kernel learns of only through its next getattr request.
  void note_mode_change(const InodeInfo& inode, uint32_t old_mode);
  // Returns true, once, if the reply to a getattr request must update the kernel's copy of the inode.
  [[nodiscard]] bool take_pending_update(InodeId id);

  // Each of these throws the IoError that the kernel would have given for the real attributes. `access` is a
  // combination of R_OK, W_OK and X_OK.
  void require_access(InodeId id, uint32_t access) const;
  void require_owner(InodeId id) const;
  void require_may_change(InodeId id, const AttributeChange& change) const;
  void require_may_link(InodeId id) const;

  // Leaves out the owner or group that the inode has already. A held transaction may be committed outside
  // the namespace, where the same number is another user's.
  [[nodiscard]] AttributeChange without_needless_ids(InodeId id, AttributeChange change) const;

 private:
  // Returns the inode if the user is not its owner, but the kernel may believe so.
  [[nodiscard]] std::optional<InodeInfo> if_not_owned(InodeId id) const;
  [[nodiscard]] bool is_not_owned(const Attributes& entry) const;
  [[nodiscard]] bool may_be_removed(InodeId id) const;

  Workspace& workspace_;
  const NamespaceIds ids_;
  const bool are_possible_;
  const uint32_t user_;
  const uint32_t group_;

  Mutex mutex_;
  // The kernel never looks up the root, so the root's first attributes come from a getattr request too.
  std::set<InodeId> pending_updates_ GUARDED_BY(mutex_){root_inode};
};

}  // namespace canny::view
