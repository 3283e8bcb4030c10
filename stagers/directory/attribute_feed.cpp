#include "stagers/directory/attribute_feed.hpp"

#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <utility>

#include "txn/base/acl.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"

namespace canny::directory {
namespace {

constexpr const char* capabilities_key = "security.capability";

// With an ACL, the group bits of the mode are the ACL's mask. Without the ACL they must not give the owning
// group more than its own entry did.
uint32_t permissions_without(const std::string& access_acl, uint32_t permissions) {
  constexpr size_t header_size = 4;
  constexpr size_t entry_size = 8;
  constexpr char owning_group_tag = 4;
  for (size_t at = header_size; at + entry_size <= access_acl.size(); at += entry_size) {
    if (access_acl[at] == owning_group_tag)
      return permissions & (~uint32_t{S_IRWXG} | uint32_t{static_cast<uint8_t>(access_acl[at + 2])} << 3U);
  }
  return permissions;
}

}  // namespace

bool is_set_by_job(const std::string& key, Place place) {
  if (key.starts_with("trusted.")) {
    // XFS shows its ACLs there too, and the servers of a parallel file system keep their own data there.
    return place == Place::scratch && !key.starts_with("trusted.SGI_");
  }
  return key.starts_with("user.") || key == acl::access_key || key == acl::default_key ||
         key == capabilities_key || (key == acl::nfs4_key && place == Place::target);
}

bool try_to_apply(const MetadataHandle& entry, const AttributeChange& change) {
  try {
    entry.apply(change);
    return true;
  } catch (const IoError& error) {
    if (is_transient(error)) throw;
    log::debug("{}", error.what());
    return false;
  }
}

Xattrs read_job_xattrs(const MetadataHandle& entry, uint32_t mode, Place place) {
  Xattrs xattrs = entry.xattrs();
  std::erase_if(xattrs, [&](const auto& xattr) { return !is_set_by_job(xattr.first, place); });
  if (const auto access = xattrs.find(acl::access_key); access != xattrs.end())
    access->second = acl::with_permissions(access->second, mode & ALLPERMS);
  return xattrs;
}

Xattrs xattrs_in(Workspace& workspace, InodeId id) {
  Xattrs xattrs;
  for (const std::string& key : workspace.list_xattrs(id)) {
    if (std::optional<std::string> value = workspace.get_xattr(id, key)) xattrs[key] = std::move(*value);
  }
  return xattrs;
}

bool remove_privileges(Attributes& attributes, Xattrs& xattrs) {
  constexpr uint32_t set_id = S_ISUID | S_ISGID;
  if (!attributes.is_file()) return false;
  const bool had_set_id = (attributes.mode & set_id) != 0;
  attributes.mode &= ~set_id;
  return xattrs.erase(capabilities_key) > 0 || had_set_id;
}

AttributeChange difference(const Attributes& from, const Xattrs& from_xattrs, const Attributes& to,
                           const Xattrs& to_xattrs) {
  AttributeChange change;
  if (from.uid != to.uid && ::geteuid() == 0) change.uid = to.uid;
  if (from.gid != to.gid && (::geteuid() == 0 || is_in_group(to.gid))) change.gid = to.gid;
  for (const auto& [key, value] : from_xattrs) {
    if (!to_xattrs.contains(key)) change.xattrs[key] = std::nullopt;
  }
  for (const auto& [key, value] : to_xattrs) {
    const auto known = from_xattrs.find(key);
    if (known == from_xattrs.end() || known->second != value) change.xattrs[key] = value;
  }
  // A program must not run with other ids than those that it had.
  uint32_t permissions = to.permissions();
  if (to.is_file() && change.uid.value_or(from.uid) != to.uid) permissions &= ~uint32_t{S_ISUID};
  if (to.is_file() && change.gid.value_or(from.gid) != to.gid) permissions &= ~uint32_t{S_ISGID};
  // The commit must know the mode that an ACL implies, since that may lock it out of a directory.
  const bool sets_acl = change.xattrs.contains(acl::access_key) || change.xattrs.contains(acl::nfs4_key);
  if (!to.is_symlink() && (from.permissions() != permissions || sets_acl)) change.permissions = permissions;
  return change;
}

void apply_supported(Workspace& workspace, InodeId id, AttributeChange change) {
  for (auto& [key, value] : std::exchange(change.xattrs, {})) {
    try {
      workspace.set_attributes(id, {.xattrs = {{key, value}}});
    } catch (const IoError& error) {
      if (error.code() != ENOTSUP) throw;
      if (key == acl::access_key && value && change.permissions)
        change.permissions = permissions_without(*value, *change.permissions);
      static std::once_flag once;
      std::call_once(once, [&, &key = key] {
        log::warning("the target does not support the extended attribute {}, so the output lacks it",
                     escape(key));
      });
    }
  }
  if (!change.empty()) workspace.set_attributes(id, change);
}

}  // namespace canny::directory
