#include "txn/tree/attributes.hpp"

#include <unistd.h>

#include <cerrno>

#include "txn/base/process.hpp"
#include "txn/tree/acl.hpp"

namespace canny {
namespace {

constexpr uint64_t directory_size = 4096;

void set_permissions(Node& node, uint32_t permissions) {
  node.attributes.mode = node.attributes.type() | (permissions & ALLPERMS);
}

void inherit_acl(Node& node, const Folder& parent, const std::string* inherited) {
  std::optional<std::string> access;
  if (inherited != nullptr) {
    set_permissions(node, node.attributes.mode & (acl::permissions_of(*inherited) | ~uint32_t{ACCESSPERMS}));
    if (!acl::is_trivial(*inherited)) access = acl::with_permissions(*inherited, node.attributes.mode);
    Xattrs& xattrs = node.extra().xattrs.emplace();
    if (access) xattrs[acl::access_key] = *access;
    if (node.folder) xattrs[acl::default_key] = *inherited;
  }
  if (parent.inherited_permissions)
    set_permissions(node, node.attributes.mode & (*parent.inherited_permissions | ~uint32_t{ACCESSPERMS}));
  if (!parent.sets_acl) return;
  node.wanted.permissions = true;
  XattrChanges& changes = node.extra().xattr_changes;
  changes[acl::access_key] = access;
  if (node.folder)
    changes[acl::default_key] = inherited != nullptr ? std::optional(*inherited) : std::nullopt;
}

void inherit_group(Node& node, const Node& directory, uint32_t callers_group) {
  const bool hands_down = (directory.attributes.mode & S_ISGID) != 0;
  node.attributes.gid = hands_down ? directory.attributes.gid : callers_group;
  if (hands_down && node.folder) node.attributes.mode |= S_ISGID;
  node.wanted.gid = directory.folder->sets_group || (!hands_down && callers_group != ::getegid());
  if (directory.folder->sets_group && node.folder) node.wanted.permissions = true;
}

void change_xattr(Node& node, Xattrs& xattrs, const std::string& key, std::optional<std::string> value) {
  if (key == acl::access_key && value) {
    set_permissions(node, (node.attributes.mode & ~uint32_t{ACCESSPERMS}) | acl::permissions_of(*value));
    if (acl::is_trivial(*value)) value.reset();
  }
  // Whatever the target's copy has been through, the mode then ends as it is here.
  if (key == acl::access_key) node.wanted.permissions = true;
  // The server works out the mode from an NFSv4 ACL, and a chmod after that would change the ACL.
  if (key == acl::nfs4_key) node.wanted.permissions = false;
  if (key == acl::default_key && node.folder) {
    node.folder->has_default_acl = value.has_value();
    node.folder->sets_acl = true;
  }
  value ? void(xattrs[key] = *value) : void(xattrs.erase(key));
  node.extra().xattr_changes[key] = std::move(value);
}

void change_permissions(Node& node, uint32_t permissions) {
  set_permissions(node, permissions);
  node.wanted.permissions = true;
  if (!node.extras || !node.extras->xattrs) return;
  const auto access = node.extras->xattrs->find(acl::access_key);
  if (access != node.extras->xattrs->end())
    access->second = acl::with_permissions(access->second, permissions);
}

void require_permission(const Node& node, const AttributeChange& change) {
  const uint32_t user = ::geteuid();
  if (user == 0) return;
  const bool gives_away = change.uid && change.uid != node.attributes.uid;
  const bool changes_group = change.gid && change.gid != node.attributes.gid;
  const bool needs_owner =
      changes_group || (change.permissions && (*change.permissions | S_ISUID | S_ISGID) !=
                                                  (node.attributes.permissions() | S_ISUID | S_ISGID));
  if (gives_away || (needs_owner && node.attributes.uid != user) ||
      (changes_group && !is_in_group(*change.gid))) {
    throw IoError(EPERM, "set the attributes of", ChangeTree::path_of(node));
  }
}

// The kernel reports a file's time again whenever its change time moves.
bool repeats_time(const Node& node, const AttributeChange& change) {
  AttributeChange rest = change;
  rest.modified.reset();
  return node.is_file() && rest.empty() && change.modified == node.attributes.modified &&
         (node.is_old() || node.wanted.modified);
}

}  // namespace

Node& make_node(ChangeTree& tree, const Node& directory, const NewNode& what) {
  const Folder& parent = *directory.folder;
  const bool is_symlink = S_ISLNK(what.mode);
  uint32_t mode = is_symlink               ? S_IFLNK | ACCESSPERMS
                  : parent.has_default_acl ? what.mode
                                           : what.mode & ~what.umask;
  if (S_ISDIR(mode)) mode &= ~uint32_t{S_ISUID | S_ISGID};

  Node& node = tree.add_node(mode);
  Attributes& attributes = node.attributes;
  node.creation_mode = mode & ALLPERMS;
  attributes.links = node.folder ? 2 : 1;
  attributes.size = node.folder ? directory_size : what.link_text.size();
  attributes.device = what.device;
  attributes.uid = what.uid.value_or(::geteuid());
  attributes.accessed = attributes.modified = attributes.changed = ChangeTree::now();
  node.wanted.uid = attributes.uid != ::geteuid();
  // make and git compare the times at which files were written, not those at which they shipped.
  node.wanted.modified = node.is_file() && tree.options().writer == Writer::job;
  inherit_group(node, directory, what.gid.value_or(::getegid()));
  if (is_symlink) {
    node.extra().link_text = what.link_text;
    return node;
  }

  const bool has_posix_default = parent.has_default_acl && !parent.inherited_permissions;
  inherit_acl(node, parent, has_posix_default ? &directory.extras->xattrs->at(acl::default_key) : nullptr);
  if (node.folder ? (attributes.mode & S_IRWXU) != S_IRWXU : (mode & (S_ISUID | S_ISGID)) != 0) {
    node.wanted.permissions = true;
  }
  if (node.folder) {
    *node.folder = {.is_revalidated = true,
                    .is_listed = true,
                    .is_probed = true,
                    .is_writable = true,
                    .has_default_acl = parent.has_default_acl,
                    .device = parent.device,
                    .is_umask_probed = true,
                    .inherited_permissions = parent.inherited_permissions,
                    .sets_group = parent.sets_group,
                    .sets_acl = parent.sets_acl};
  }
  return node;
}

void change_attributes(Model& model, TreeLock& lock, Node& node, const AttributeChange& change) {
  if (change.empty() || repeats_time(node, change)) return;
  require_permission(node, change);
  for (const auto& [key, value] : change.xattrs) {
    if (!model.originals.supports_xattr(lock, key)) {
      throw IoError(ENOTSUP, "set the extended attributes of", ChangeTree::path_of(node));
    }
  }
  if (node.folder) model.originals.probe(lock, node);
  if (!change.xattrs.empty() || (change.permissions && node.is_old())) model.originals.xattrs(lock, node);

  Attributes& attributes = node.attributes;
  const Attributes before = attributes;
  for (const auto& [key, value] : change.xattrs) change_xattr(node, *node.extras->xattrs, key, value);
  if (change.permissions && !attributes.is_symlink()) change_permissions(node, *change.permissions);
  const auto take = [](const auto& asked, auto& attribute, bool& is_wanted) {
    if (asked) attribute = *asked;
    is_wanted = is_wanted || asked;
  };
  take(change.uid, attributes.uid, node.wanted.uid);
  take(change.gid, attributes.gid, node.wanted.gid);
  take(change.accessed, attributes.accessed, node.wanted.accessed);
  take(change.modified, attributes.modified, node.wanted.modified);
  attributes.changed = ChangeTree::now();

  const auto handed_down = [](const Attributes& of) {
    return (of.mode & S_ISGID) != 0 ? std::optional(of.gid) : std::nullopt;
  };
  if (node.folder && handed_down(attributes) != handed_down(before)) node.folder->sets_group = true;
  node.staging.is_stale = true;
  model.tree.changed(node);
}

void stamp_directory(ChangeTree& tree, Node& directory, int subdirectories) {
  Attributes& attributes = directory.attributes;
  attributes.modified = attributes.changed = ChangeTree::now();
  // A count of 1 is a file system's way of saying that it keeps none.
  if (attributes.links > 1) attributes.links += subdirectories;
  directory.folder->has_set_time = false;
  if (std::exchange(directory.wanted.modified, false)) tree.recount(directory);
}

// rsync sets no time that is right already, so a job's directory gets the one that the job saw.
bool keeps_implied_time(const ChangeTree& tree, const Node& directory) {
  return !directory.is_old() && tree.options().writer == Writer::job;
}

NodeInfo info_of(const Node& node) {
  NodeInfo info{node.id, node.attributes, !node.is_old(), node.is_direct};
  if (node.is_file() && (!node.is_old() || node.is_edited)) {
    const uint64_t bytes = node.content ? node.content->data_bytes() : node.attributes.size;
    info.attributes.blocks = (bytes + page_size - 1) / page_size * (page_size / S_BLKSIZE);
  }
  // The kernel may hold written pages that it has not sent yet, and `tar --sparse` reads nothing of a file
  // that has no blocks.
  if (node.writers > 0) info.attributes.blocks = std::max<uint64_t>(info.attributes.blocks, 1);
  return info;
}

}  // namespace canny
