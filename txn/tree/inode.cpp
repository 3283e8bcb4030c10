#include "txn/tree/inode.hpp"

#include <unistd.h>

#include "txn/base/acl.hpp"
#include "txn/base/id_map.hpp"
#include "txn/base/process.hpp"

namespace canny {

Dentry* Inode::committed_name() const {
  Dentry* name = names;
  while (name != nullptr && name->is_temp) name = name->next;
  return name;
}

StagedLocation Inode::current_location() const {
  if (rare && rare->base_location) return rare->base_location;
  return {original.dentry->directory, std::string(original.dentry->text)};
}

const Attributes& Inode::version_known_to_job() const {
  const bool is_append = change.is_edited && !change.was_overwritten && committed_name() != nullptr;
  return rare && rare->first_seen && !is_append ? *rare->first_seen : *original.attributes;
}

bool Inode::has_lost_bytes() const {
  if (!is_file() || staging.location || hedge_partner() != no_inode) return false;
  if (content) return content->bytes(RangeLocation::staged) > 0;
  return !is_old() && attributes.size > 0;
}

AttributeChange Inode::dirty_attributes() const {
  AttributeChange result;
  if (change.dirty.permissions) result.permissions = attributes.permissions();
  if (change.dirty.uid) result.uid = attributes.uid;
  if (change.dirty.gid) result.gid = attributes.gid;
  // The target may have refused the owner that the view shows. With that owner in the change,
  // apply_if_permitted() then drops the set-id bit.
  if (result.permissions && is_file() && (attributes.mode & (S_ISUID | S_ISGID)) != 0 && ::geteuid() == 0) {
    if ((attributes.mode & S_ISUID) != 0 && attributes.uid != 0) result.uid = attributes.uid;
    if ((attributes.mode & S_ISGID) != 0 && attributes.gid != ::getegid()) result.gid = attributes.gid;
  }
  if (change.dirty.accessed) result.accessed = attributes.accessed;
  if (change.dirty.modified) result.modified = attributes.modified;
  if (rare) result.xattrs = rare->xattr_changes;
  return result;
}

bool Inode::will_be_replaced() const {
  return may_be_replaced() && content->bytes(RangeLocation::original) == 0;
}

bool Inode::may_be_replaced() const {
  if (!change.is_edited || !change.was_overwritten || committed_name() == nullptr) return false;
  if (original.attributes->links != 1) return false;
  if (!has_known_ids(*original.attributes)) return false;
  if (rare && rare->xattrs) {
    const auto access = rare->xattrs->find(acl::access_key);
    if (access != rare->xattrs->end() && acl::has_unmapped_id(access->second)) return false;
  }
  const uint32_t user = ::geteuid();
  return original.attributes->uid == user && (user == 0 || is_in_group(attributes.gid)) &&
         original.dentry->directory->dir->properties.is_writable;
}

bool Inode::defers_attributes() const {
  return (attributes.mode & S_IRWXU) != S_IRWXU || dir->properties.sets_group || dir->properties.sets_acl;
}

RareFields& Inode::rare_fields() {
  if (!rare) rare = std::make_unique<RareFields>();
  return *rare;
}

FileContent& Inode::file_content() {
  if (!content) {
    content = std::make_unique<FileContent>();
    content->assign({{0, attributes.size}, is_old() ? RangeLocation::original : RangeLocation::staged});
    content->staged_size = is_old() ? 0 : attributes.size;
  }
  return *content;
}

}  // namespace canny
