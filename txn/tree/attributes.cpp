#include "txn/tree/attributes.hpp"

#include <unistd.h>

#include <cerrno>

#include "txn/base/acl.hpp"
#include "txn/base/id_map.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

constexpr uint64_t directory_size = 4096;

void set_permissions(Inode& inode, uint32_t permissions) REQUIRES(tree_mutex) {
  inode.attributes.mode = inode.attributes.type() | (permissions & ALLPERMS);
}

void inherit_acl(Inode& inode, const DirectoryState& parent, const std::string* inherited)
    REQUIRES(tree_mutex) {
  std::optional<std::string> access;
  if (inherited != nullptr) {
    set_permissions(inode,
                    inode.attributes.mode & (acl::permissions_of(*inherited) | ~uint32_t{ACCESSPERMS}));
    if (!acl::is_trivial(*inherited)) access = acl::with_permissions(*inherited, inode.attributes.mode);
    Xattrs& xattrs = inode.rare_fields().xattrs.emplace();
    if (access) xattrs[acl::access_key] = *access;
    if (inode.dir) xattrs[acl::default_key] = *inherited;
  }
  if (parent.properties.inherited_permissions)
    set_permissions(
        inode, inode.attributes.mode & (*parent.properties.inherited_permissions | ~uint32_t{ACCESSPERMS}));
  if (!parent.properties.sets_acl) return;
  inode.change.dirty.permissions = true;
  XattrChanges& changes = inode.rare_fields().xattr_changes;
  changes[acl::access_key] = access;
  if (inode.dir) changes[acl::default_key] = inherited != nullptr ? std::optional(*inherited) : std::nullopt;
}

void inherit_group(Inode& inode, const Inode& directory, uint32_t callers_group) REQUIRES(tree_mutex) {
  const bool is_setgid = (directory.attributes.mode & S_ISGID) != 0;
  inode.attributes.gid = is_setgid ? directory.attributes.gid : callers_group;
  if (is_setgid && inode.dir) inode.attributes.mode |= S_ISGID;
  // Another user's entry must not fall back to this process's group, wherever it is staged.
  inode.change.dirty.gid = directory.dir->properties.sets_group || inode.change.dirty.uid ||
                           (!is_setgid && callers_group != ::getegid());
  if (directory.dir->properties.sets_group && inode.dir) inode.change.dirty.permissions = true;
}

void change_xattr(Inode& inode, Xattrs& xattrs, const std::string& key, std::optional<std::string> value)
    REQUIRES(tree_mutex) {
  if (key == acl::access_key && value) {
    set_permissions(inode, (inode.attributes.mode & ~uint32_t{ACCESSPERMS}) | acl::permissions_of(*value));
    if (acl::is_trivial(*value)) value.reset();
  }
  // Setting an ACL changes the mode, so the mode is set explicitly afterwards. It then ends as the job sees
  // it.
  if (key == acl::access_key) inode.change.dirty.permissions = true;
  // The server derives the mode from an NFSv4 ACL, and a later chmod would change the ACL.
  if (key == acl::nfs4_key) inode.change.dirty.permissions = false;
  if (key == acl::default_key && inode.dir) {
    inode.dir->properties.has_default_acl = value.has_value();
    inode.dir->properties.sets_acl = true;
  }
  if (value) {
    xattrs[key] = *value;
  } else {
    xattrs.erase(key);
  }
  inode.rare_fields().xattr_changes[key] = std::move(value);
}

void change_permissions(Inode& inode, uint32_t permissions) REQUIRES(tree_mutex) {
  set_permissions(inode, permissions);
  inode.change.dirty.permissions = true;
  if (!inode.rare || !inode.rare->xattrs) return;
  const auto access = inode.rare->xattrs->find(acl::access_key);
  if (access != inode.rare->xattrs->end())
    access->second = acl::with_permissions(access->second, permissions);
}

void set_owner_and_times(Inode& inode, const AttributeChange& change) REQUIRES(tree_mutex) {
  Attributes& attributes = inode.attributes;
  attributes.uid = change.uid.value_or(attributes.uid);
  attributes.gid = change.gid.value_or(attributes.gid);
  attributes.accessed = change.accessed.value_or(attributes.accessed);
  attributes.modified = change.modified.value_or(attributes.modified);
  DirtyAttributes& dirty = inode.change.dirty;
  if (change.uid) dirty.uid = true;
  if (change.gid) dirty.gid = true;
  if (change.accessed) dirty.accessed = true;
  if (change.modified) dirty.modified = true;
}

void require_permission(const Inode& inode, const AttributeChange& change) REQUIRES(tree_mutex) {
  const uint32_t user = ::geteuid();
  if (is_root_over(inode.attributes) || (user == 0 && !inode.is_old())) return;
  const bool changes_owner = change.uid && change.uid != inode.attributes.uid;
  const bool changes_group = change.gid && change.gid != inode.attributes.gid;
  const bool needs_owner =
      changes_group || (change.permissions && (*change.permissions | S_ISUID | S_ISGID) !=
                                                  (inode.attributes.permissions() | S_ISUID | S_ISGID));
  if (changes_owner || (needs_owner && inode.attributes.uid != user) ||
      (changes_group && !is_in_group(*change.gid))) {
    throw IoError(EPERM, "set the attributes of", ChangeTree::path_of(inode));
  }
}

// With the write-back cache, the kernel sends a file's unchanged mtime again whenever the file's ctime
// changes.
bool repeats_time(const Inode& inode, const AttributeChange& change) REQUIRES(tree_mutex) {
  AttributeChange rest = change;
  rest.modified.reset();
  return inode.is_file() && rest.empty() && change.modified == inode.attributes.modified &&
         (inode.is_old() || inode.change.dirty.modified);
}

}  // namespace

Inode& make_inode(ChangeTree& tree, const Inode& directory, const NewInode& what) {
  const DirectoryState& parent = *directory.dir;
  const bool is_symlink = S_ISLNK(what.mode);
  uint32_t mode = what.mode;
  if (!parent.properties.has_default_acl) mode &= ~what.umask;
  if (is_symlink) mode = S_IFLNK | ACCESSPERMS;
  if (S_ISDIR(mode)) mode &= ~uint32_t{S_ISUID | S_ISGID};

  Inode& inode = tree.add_inode(mode);
  Attributes& attributes = inode.attributes;
  inode.change.creation_mode = mode & ALLPERMS;
  attributes.links = inode.dir ? 2 : 1;
  attributes.size = inode.dir ? directory_size : what.link_text.size();
  attributes.device = what.device;
  attributes.uid = what.uid.value_or(::geteuid());
  attributes.accessed = attributes.modified = attributes.changed = ChangeTree::now();
  inode.change.dirty.uid = attributes.uid != ::geteuid();
  // make and git compare the times at which files were written, so those times must survive shipping.
  inode.change.dirty.modified = inode.is_file() && tree.options().writer == WriterKind::job;
  inherit_group(inode, directory, what.gid.value_or(::getegid()));
  if (is_symlink) {
    inode.rare_fields().link_text = what.link_text;
    return inode;
  }

  const bool has_posix_default =
      parent.properties.has_default_acl && !parent.properties.inherited_permissions;
  inherit_acl(inode, parent, has_posix_default ? &directory.rare->xattrs->at(acl::default_key) : nullptr);
  if (inode.dir ? (attributes.mode & S_IRWXU) != S_IRWXU : (mode & (S_ISUID | S_ISGID)) != 0) {
    inode.change.dirty.permissions = true;
  }
  if (inode.dir) {
    inode.dir->lookup = {.is_revalidated = true, .is_listed = true};
    inode.dir->properties = {.is_probed = true,
                             .is_writable = true,
                             .has_default_acl = parent.properties.has_default_acl,
                             .device = parent.properties.device,
                             .is_umask_probed = true,
                             .inherited_permissions = parent.properties.inherited_permissions,
                             .sets_group = parent.properties.sets_group,
                             .sets_acl = parent.properties.sets_acl};
  }
  return inode;
}

void set_inherited_explicitly(Inode& inode, Inherited what) {
  inode.staging.is_stale = true;
  inode.change.dirty.gid = true;
  if (inode.attributes.is_symlink()) return;
  inode.change.dirty.permissions = true;
  if (inode.dir) inode.dir->properties.sets_group = true;
  if (what == Inherited::group) return;
  RareFields& rare = inode.rare_fields();
  const auto set_again = [&](const std::string& key) {
    const bool is_set = rare.xattrs && rare.xattrs->contains(key);
    rare.xattr_changes[key] = is_set ? std::optional(rare.xattrs->at(key)) : std::nullopt;
  };
  set_again(acl::access_key);
  if (!inode.dir) return;
  set_again(acl::default_key);
  inode.dir->properties.sets_acl = true;
}

void change_attributes(TreeContext& context, TreeLock& lock, Inode& inode, const AttributeChange& change) {
  if (change.empty() || repeats_time(inode, change)) return;
  require_permission(inode, change);
  for (const auto& [key, value] : change.xattrs) {
    if (!context.loader.supports_xattr(lock, key)) {
      throw IoError(ENOTSUP, "set the extended attributes of", ChangeTree::path_of(inode));
    }
  }
  if (inode.dir) context.loader.probe(lock, inode);
  if (!change.xattrs.empty() || (change.permissions && inode.is_old())) context.loader.xattrs(lock, inode);

  Attributes& attributes = inode.attributes;
  const Attributes before = attributes;
  for (const auto& [key, value] : change.xattrs) change_xattr(inode, *inode.rare->xattrs, key, value);
  if (change.permissions && !attributes.is_symlink()) change_permissions(inode, *change.permissions);
  set_owner_and_times(inode, change);
  attributes.changed = ChangeTree::now();

  const auto inherited_group = [](const Attributes& of) {
    return (of.mode & S_ISGID) != 0 ? std::optional(of.gid) : std::nullopt;
  };
  if (inode.dir && inherited_group(attributes) != inherited_group(before))
    inode.dir->properties.sets_group = true;
  inode.staging.is_stale = true;
  context.tree.mark_changed(inode);
}

void touch_directory(ChangeTree& tree, Inode& directory, int subdirectories) {
  Attributes& attributes = directory.attributes;
  attributes.modified = attributes.changed = ChangeTree::now();
  // A link count of 1 means that the file system does not count subdirectories.
  if (attributes.links > 1) attributes.links += subdirectories;
  directory.dir->has_set_time = false;
  if (directory.change.dirty.modified) {
    directory.change.dirty.modified = false;
    tree.update_totals(directory);
  }
}

// rsync does not set a time that is already right, so a job's new directory must get the time that the job
// saw.
bool keeps_implied_time(const ChangeTree& tree, const Inode& directory) {
  return !directory.is_old() && tree.options().writer == WriterKind::job;
}

InodeInfo info_of(const Inode& inode) {
  InodeInfo info{inode.id, inode.attributes, !inode.is_old(), inode.change.is_direct};
  if (inode.is_file() && (!inode.is_old() || inode.change.is_edited)) {
    const uint64_t bytes = inode.content ? inode.content->data_bytes() : inode.attributes.size;
    info.attributes.blocks = (bytes + page_size - 1) / page_size * (page_size / S_BLKSIZE);
  }
  // The kernel may hold written pages that it has not sent to canny yet. `tar --sparse` would read nothing
  // from a file that reports no blocks.
  if (inode.references.writers > 0) info.attributes.blocks = std::max<uint64_t>(info.attributes.blocks, 1);
  return info;
}

}  // namespace canny
