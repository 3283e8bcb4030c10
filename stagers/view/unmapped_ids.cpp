#include "stagers/view/unmapped_ids.hpp"

#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <utility>

#include "txn/base/acl.hpp"
#include "txn/base/error.hpp"

namespace canny::view {
namespace {

bool are_hard_links_protected() {
  int setting = 1;
  return !(std::ifstream("/proc/sys/fs/protected_hardlinks") >> setting) || setting != 0;
}

}  // namespace

UnmappedIds::UnmappedIds(Workspace& workspace, NamespaceIds of_mount)
    : workspace_(workspace),
      ids_(std::move(of_mount)),
      are_possible_(!ids_.is_complete()),
      user_(::geteuid()),
      group_(::getegid()) {}

// Root's job may have processes of several users, so there a mapped owner is kept.
bool UnmappedIds::is_not_owned(const Attributes& entry) const {
  return !ids_.contain(entry) && entry.uid != user_ && (user_ != 0 || !ids_.users.contains(entry.uid));
}

std::optional<InodeInfo> UnmappedIds::if_not_owned(InodeId id) const {
  if (!are_possible_) return std::nullopt;
  const InodeInfo inode = workspace_.stat(id);
  return is_not_owned(inode.attributes) ? std::optional(inode) : std::nullopt;
}

bool UnmappedIds::may_be_removed(InodeId id) const {
  if (id == root_inode) return false;
  const InodeInfo parent = workspace_.stat(workspace_.parent_of(id));
  return parent.attributes.uid == user_ || (workspace_.granted_access(parent.id) & W_OK) != 0;
}

std::optional<Attributes> UnmappedIds::substitute_for(const InodeInfo& inode) const {
  const Attributes& real = inode.attributes;
  if (!are_possible_ || ids_.contain(real)) return std::nullopt;
  Attributes substitute = real;
  const uint32_t for_others = real.mode & S_IRWXO;
  if (!ids_.groups.contains(real.gid)) {
    substitute.gid = group_;
    // Other users in this group must not gain the permissions of the real group.
    if (ids_.users.size() > 1) substitute.mode = (real.mode & ~uint32_t{S_IRWXG}) | for_others << 3U;
  }
  if (!is_not_owned(real)) return substitute;

  const uint32_t granted = workspace_.granted_access(inode.id);
  // An entry that the job can only read needs no substitute, if its mode alone gives the right answer.
  const bool is_plain_input = (granted & W_OK) == 0 && granted == for_others &&
                              !ids_.groups.contains(real.gid) && !may_be_removed(inode.id) &&
                              !workspace_.get_xattr(inode.id, acl::access_key);
  if (is_plain_input) return std::nullopt;
  substitute.uid = user_;
  substitute.mode = (substitute.mode & ~uint32_t{S_IRWXU}) | granted << 6U;
  return substitute;
}

void UnmappedIds::note_mode_change(const InodeInfo& inode, uint32_t old_mode) {
  const uint32_t checked_bits = ids_.users.size() == 1 ? S_IRWXU : ACCESSPERMS;
  if (ids_.contain(inode.attributes) || ((inode.attributes.mode ^ old_mode) & checked_bits) == 0) return;
  const MutexLock lock(mutex_);
  pending_updates_.insert(inode.id);
}

bool UnmappedIds::take_pending_update(InodeId id) {
  const MutexLock lock(mutex_);
  return pending_updates_.erase(id) > 0;
}

void UnmappedIds::require_access(InodeId id, uint32_t access) const {
  if (!are_possible_) return;
  const Attributes entry = workspace_.stat(id).attributes;
  if (ids_.contain(entry)) return;
  // Root's privileges do not apply to such an entry, even if root owns it.
  uint32_t granted = access;
  if (is_not_owned(entry)) granted = workspace_.granted_access(id);
  if (entry.uid == user_ && ids_.users.size() == 1) granted = entry.mode >> 6U;
  if ((granted & access) != access) throw IoError(EACCES, "use", workspace_.path_of(id));
}

void UnmappedIds::require_owner(InodeId id) const {
  if (if_not_owned(id)) throw IoError(EPERM, "set the attributes of", workspace_.path_of(id));
}

void UnmappedIds::require_may_change(InodeId id, const AttributeChange& change) const {
  const std::optional<InodeInfo> inode = if_not_owned(id);
  if (!inode) return;
  // Whoever may write to a file may set both its times to the present. The kernel also sends the time of a
  // write, or repeats the unchanged time, without an access time.
  bool needs_write = change.accessed || (change.modified && change.modified != inode->attributes.modified);
  bool needs_owner = change.permissions || change.uid || change.gid;
  for (const auto& [key, value] : change.xattrs)
    (key.starts_with("user.") ? needs_write : needs_owner) = true;
  if (needs_owner) require_owner(id);
  if (needs_write) require_access(id, W_OK);
}

AttributeChange UnmappedIds::without_needless_ids(InodeId id, AttributeChange change) const {
  if (ids_.users.size() > 1 || (!change.uid && !change.gid)) return change;
  const Attributes entry = workspace_.stat(id).attributes;
  if (change.uid == entry.uid) change.uid.reset();
  if (change.gid == entry.gid && !ids_.groups.may_be_unmapped(entry.gid)) change.gid.reset();
  return change;
}

void UnmappedIds::require_may_link(InodeId id) const {
  const std::optional<InodeInfo> inode = if_not_owned(id);
  if (!inode || !are_hard_links_protected()) return;
  constexpr uint32_t needed = R_OK | W_OK;
  const uint32_t mode = inode->attributes.mode;
  const bool is_set_id = (mode & S_ISUID) != 0 || (mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP);
  if (!inode->attributes.is_file() || is_set_id || (workspace_.granted_access(id) & needed) != needed)
    throw IoError(EPERM, "link", workspace_.path_of(id));
}

}  // namespace canny::view
