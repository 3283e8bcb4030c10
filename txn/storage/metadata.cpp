#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>

#include "txn/base/error.hpp"
#include "txn/base/id_map.hpp"
#include "txn/base/log.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

bool means_no_xattr(int result) { return result == -ENODATA || result == -ENOTSUP || result == -ENOSYS; }

}  // namespace

void MetadataHandle::throw_if_failed(int result, std::string_view action) const {
  if (result < 0) throw IoError(-result, action, name_.empty() ? "an open file" : name_);
}

std::optional<Attributes> MetadataHandle::find(Freshness freshness) const {
  Attributes attributes;
  const int result = storage_->stat(fd_, name_, freshness, attributes);
  if (result == -ENOENT) return std::nullopt;
  throw_if_failed(result, "look at");
  return attributes;
}

Attributes MetadataHandle::stat(Freshness freshness) const {
  Attributes attributes;
  throw_if_failed(storage_->stat(fd_, name_, freshness, attributes), "look at");
  return attributes;
}

bool MetadataHandle::allows(int access) const {
  const int result = storage_->access(fd_, name_, access);
  if (result == -EACCES || result == -EPERM || result == -EROFS) return false;
  throw_if_failed(result, "look at");
  return true;
}

std::optional<std::string> MetadataHandle::xattr(const std::string& key) const {
  std::string value;
  const int result = storage_->get_xattr(fd_, name_, key, value);
  if (means_no_xattr(result)) return std::nullopt;
  throw_if_failed(result, "read the extended attributes of");
  return value;
}

Xattrs MetadataHandle::xattrs() const {
  std::vector<std::string> keys;
  const int listed = storage_->list_xattrs(fd_, name_, keys);
  if (!means_no_xattr(listed)) throw_if_failed(listed, "list the extended attributes of");
  Xattrs all;
  for (const std::string& key : keys) {
    std::string value;
    const int result = storage_->get_xattr(fd_, name_, key, value);
    if (means_no_xattr(result) || result == -EACCES) continue;
    throw_if_failed(result, "read the extended attributes of");
    all.emplace(key, std::move(value));
  }
  return all;
}

bool MetadataHandle::supports_xattr(const std::string& key) const {
  std::string value;
  const int result = storage_->get_xattr(fd_, name_, key, value);
  if (result == -ENOTSUP || result == -ENOSYS) return false;
  if (result != -ENODATA && result != -EACCES) throw_if_failed(result, "read the extended attributes of");
  return true;
}

void MetadataHandle::set_permissions(uint32_t permissions) const {
  throw_if_failed(storage_->set_permissions(fd_, name_, permissions), "set the mode of");
}

void MetadataHandle::apply(const AttributeChange& change) const {
  // The times are set first, because the new mode of a directory may forbid the lookup of its own ".".
  if (change.accessed || change.modified) apply_times(change);
  if (change.permissions || change.uid || change.gid || !change.xattrs.empty())
    apply_ownership_and_access(change);
}

void MetadataHandle::apply_if_permitted(AttributeChange change) const {
  try {
    apply(change);
    return;
  } catch (const IoError& error) {
    if ((error.code() != EPERM && error.code() != EINVAL) || (!change.uid && !change.gid)) throw;
  }
  static std::once_flag once;
  std::call_once(once, [] {
    log::warning("the target refuses a change of owner or group, so the output keeps its own");
  });
  // A program must not run with other ids than those that it was meant to have.
  if (const Attributes kept = stat(); change.permissions && kept.is_file()) {
    if (change.uid.value_or(kept.uid) != kept.uid) *change.permissions &= ~uint32_t{S_ISUID};
    if (change.gid.value_or(kept.gid) != kept.gid) *change.permissions &= ~uint32_t{S_ISGID};
  }
  change.uid.reset();
  change.gid.reset();
  apply(change);
}

void MetadataHandle::apply_ownership_and_access(const AttributeChange& change) const {
  Attributes current = stat();
  const auto uid = change.uid == current.uid ? std::nullopt : change.uid;
  const auto gid = change.gid == current.gid ? std::nullopt : change.gid;
  if (uid || gid) {
    throw_if_failed(storage_->set_owner(fd_, name_, uid, gid), "set the owner of");
    if ((current.mode & (S_ISUID | S_ISGID)) != 0) current = stat();
  }

  std::optional<uint32_t> permissions = change.permissions;
  // The "system." attributes are set last. They include the ACLs, and an ACL may remove the write permission
  // that is needed to set the other attributes.
  std::vector<XattrChanges::const_pointer> xattrs;
  for (const auto& xattr : change.xattrs) xattrs.push_back(&xattr);
  std::stable_partition(xattrs.begin(), xattrs.end(),
                        [](const auto* xattr) { return !xattr->first.starts_with("system."); });
  for (const auto* xattr : xattrs) {
    const auto& [key, value] = *xattr;
    int result = storage_->set_xattr(fd_, name_, key, value);
    if (result == -EACCES && (current.mode & S_IWUSR) == 0) {
      // Add write permission for a moment. The end of this function sets the final mode.
      permissions = permissions.value_or(current.permissions());
      set_permissions(current.permissions() | S_IWUSR);
      result = storage_->set_xattr(fd_, name_, key, value);
    }
    if (value || !means_no_xattr(result)) throw_if_failed(result, "set the extended attributes of");
  }
  // Setting an ACL also changes the mode.
  if (!change.xattrs.empty()) current = stat();

  if (permissions && *permissions != current.permissions() && !current.is_symlink())
    set_permissions(*permissions);
}

void MetadataHandle::apply_times(const AttributeChange& change) const {
  int result = storage_->set_times(fd_, name_, change.accessed, change.modified);
  // Only a file's owner may set arbitrary times. So on another user's file, the job itself can only have set
  // the current time.
  if (result == -EPERM && !is_own(stat())) result = storage_->set_times(fd_, name_, {}, {});
  throw_if_failed(result, "set the times of");
}

}  // namespace canny
