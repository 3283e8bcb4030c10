#include "stagers/directory/copy_attributes.hpp"

#include <unistd.h>

#include "stagers/directory/attribute_feed.hpp"
#include "txn/base/acl.hpp"
#include "txn/base/id_map.hpp"
#include "txn/shared/foreign_group.hpp"

namespace canny::directory {
namespace {

// Returns false if the copy's file system refuses one of them.
bool copy_xattrs(const ListedEntry& original, const Xattrs& xattrs, const MetadataHandle& copy, Place place,
                 bool inherits_acl) {
  const bool is_directory = original.attributes.is_directory();
  const bool passes_on = is_directory && (original.access & W_OK) != 0;
  if (inherits_acl && !original.attributes.is_symlink()) {
    copy.apply({.xattrs = {{acl::access_key, std::nullopt}}});
    if (is_directory) copy.apply({.xattrs = {{acl::default_key, std::nullopt}}});
  }
  bool has_all = true;
  for (const auto& [key, value] : xattrs) {
    if (key == acl::nfs4_key && place == Place::scratch && passes_on && acl::is_inheritable(value))
      throw entry_refusal(original, "has an inheritable NFSv4 ACL, which scratch cannot imitate");
    if (key == acl::nfs4_key || !is_set_by_job(key, place) || try_to_apply(copy, {.xattrs = {{key, value}}}))
      continue;
    has_all = false;
    if ((key == acl::default_key && passes_on) || (key == acl::access_key && place == Place::target))
      throw entry_refusal(original, "has an ACL that its copy cannot get");
  }
  return has_all;
}

void copy_nfs4_acl(const ListedEntry& original, const Xattrs& xattrs, const MetadataHandle& copy) {
  const auto found = xattrs.find(acl::nfs4_key);
  if (found == xattrs.end() || copy.xattr(acl::nfs4_key) == found->second) return;
  if (!try_to_apply(copy, {.xattrs = {{found->first, found->second}}}))
    throw entry_refusal(original, "has an ACL that its copy cannot get");
}

}  // namespace

Likeness copy_attributes(const ListedEntry& original, const Xattrs& xattrs, const MetadataHandle& copy,
                         Place place, bool inherits_acl) {
  const Attributes& wanted = original.attributes;
  const bool is_root = ::geteuid() == 0;
  const bool has_owner =
      is_own(wanted) || (is_root && is_root_over(wanted) && try_to_apply(copy, {.uid = wanted.uid}));
  const bool has_group = has_known_ids(wanted) && try_to_apply(copy, {.gid = wanted.gid});
  uint32_t permissions = wanted.permissions();
  if (!has_owner) permissions = (permissions & ~uint32_t{S_IRWXU | S_ISUID}) | (original.access << 6U);
  if (!has_group && wanted.is_directory() && (permissions & S_ISGID) != 0 && (original.access & W_OK) != 0)
    throw entry_refusal(original, "is setgid, and you are not in its group");
  if (!wanted.is_directory() && !(has_owner && has_group)) permissions &= ~uint32_t{S_ISGID};
  // The job could not take those permissions away with a chgrp to the group that the copy has already.
  if (!has_group && has_owner && without_group_difference(permissions) != permissions)
    throw entry_refusal(original, "has permissions for a group that you are not in");
  // Other users can reach the shared directory.
  if (!has_group && place == Place::target) permissions = without_group_difference(permissions);

  Xattrs narrowed = xattrs;
  if (const auto access = narrowed.find(acl::access_key); access != narrowed.end())
    access->second = acl::with_permissions(access->second, permissions);
  const bool has_xattrs = copy_xattrs(original, narrowed, copy, place, inherits_acl);
  // A chmod rewrites an NFSv4 ACL. So the ACL comes last, unless the copy must have a narrower mode.
  const bool has_ids = has_owner && has_group;
  if (place == Place::target && !has_ids) copy_nfs4_acl(original, xattrs, copy);
  // The original has just been read. With its old atime, a purge could delete the copy.
  copy.apply({.permissions = permissions, .modified = wanted.modified});
  if (place == Place::target && has_ids) copy_nfs4_acl(original, xattrs, copy);
  if (!has_owner) return Likeness::other_owner;
  if (!has_group) return Likeness::other_group;
  return has_xattrs ? Likeness::same : Likeness::fewer_xattrs;
}

}  // namespace canny::directory
