// This file has the functions of Workspace that read, and those that change attributes.
#include <cerrno>

#include "txn/base/acl.hpp"
#include "txn/tree/attributes.hpp"
#include "txn/tree/direct.hpp"

namespace canny {

namespace {

InodeInfo info_for_caller(TreeContext& context, TreeLock& lock, Inode& inode) REQUIRES(tree_mutex) {
  if (inode.change.is_direct) direct::refresh(context, lock, inode);
  // The kernel asks for an ACL only if the mode has a group bit. So set one that grants nothing useful by
  // itself: write for a directory, or execute for a file.
  const bool needs_group_bit = context.tree.options().writer == WriterKind::job &&
                               (inode.attributes.mode & S_IRWXG) == 0 &&
                               context.loader.granted_beyond_mode(lock, inode) != 0;
  InodeInfo info = info_of(inode);
  if (needs_group_bit) info.attributes.mode |= inode.dir ? S_IWGRP : S_IXGRP;
  return info;
}

bool is_new_without_xattrs(const Inode& inode) REQUIRES(tree_mutex) {
  return !inode.is_old() && !(inode.rare && inode.rare->xattrs);
}

std::optional<std::string> stored_xattr(TreeContext& context, TreeLock& lock, Inode& inode,
                                        const std::string& key) REQUIRES(tree_mutex) {
  if (is_new_without_xattrs(inode)) return std::nullopt;
  if (key.starts_with("system.posix_acl_") && !context.loader.supports_xattr(lock, key)) return std::nullopt;
  const Xattrs& xattrs = context.loader.xattrs(lock, inode);
  const auto found = xattrs.find(key);
  return found == xattrs.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

std::optional<InodeInfo> Workspace::lookup(InodeId directory, std::string_view name, Pin pin) {
  ChangeTree::Operation operation(context_.tree);
  const Dentry* found = context_.loader.find(operation.lock, context_.tree.directory(directory), name);
  if (found == nullptr) return std::nullopt;
  Inode& inode = *found->inode;
  const InodePin pinned(context_.tree, inode);
  const InodeInfo info = info_for_caller(context_, operation.lock, inode);
  if (pin == Pin::yes) ++inode.references.pins;
  return info;
}

InodeInfo Workspace::stat(InodeId id) {
  ChangeTree::Operation operation(context_.tree);
  return info_for_caller(context_, operation.lock, context_.tree.get(id));
}

std::vector<NamedInode> Workspace::list(InodeId directory) {
  ChangeTree::Operation operation(context_.tree);
  Inode& inode = context_.tree.directory(directory);
  context_.loader.read_directory(operation.lock, inode);
  std::vector<NamedInode> entries;
  const DentryMap& children = context_.tree.children(inode);
  entries.reserve(children.size());
  for (const auto& [text, name] : children) entries.push_back({text, info_of(*name.inode)});
  return entries;
}

InodeId Workspace::parent_of(InodeId id) {
  const TreeLock lock(context_.tree);
  const Inode* parent = context_.tree.get(id).parent();
  return parent != nullptr ? parent->id : id;
}

uint32_t Workspace::granted_access(InodeId id) {
  ChangeTree::Operation operation(context_.tree);
  Inode& inode = context_.tree.get(id);
  const InodePin pinned(context_.tree, inode);
  return context_.loader.granted(operation.lock, inode);
}

std::string Workspace::read_link(InodeId id) {
  ChangeTree::Operation operation(context_.tree);
  return context_.loader.link_text(operation.lock, context_.tree.get(id));
}

std::string Workspace::path_of(InodeId id) {
  const TreeLock lock(context_.tree);
  return ChangeTree::path_of(context_.tree.get(id));
}

bool Workspace::would_be_direct(InodeId directory, std::string_view name) {
  if (!has_direct_files()) return false;
  const TreeLock lock(context_.tree);
  return context_.loader.is_direct(context_.tree.directory(directory), name);
}

bool Workspace::has_direct_files() const { return static_cast<bool>(context_.tree.options().is_direct); }

struct statvfs Workspace::stat_file_system() {
  TreeLock lock(context_.tree);
  const TreeUnlock unlocked(lock);
  return context_.target.root().stat_file_system();
}

InodeInfo Workspace::set_attributes(InodeId id, const AttributeChange& change) {
  ChangeTree::Operation operation(context_.tree);
  Inode& inode = context_.tree.get(id);
  const InodePin pinned(context_.tree, inode);
  if (inode.change.is_direct) {
    direct::set_attributes(context_, operation.lock, inode, change);
    return info_of(inode);
  }
  change_attributes(context_, operation.lock, inode, change);
  return info_for_caller(context_, operation.lock, inode);
}

std::optional<std::string> Workspace::get_xattr(InodeId id, const std::string& key) {
  ChangeTree::Operation operation(context_.tree);
  Inode& inode = context_.tree.get(id);
  const InodePin pinned(context_.tree, inode);
  std::optional<std::string> value = stored_xattr(context_, operation.lock, inode, key);
  if (value || key != acl::access_key) return value;
  // The kernel checks only modes and POSIX ACLs, so what an NFSv4 ACL grants must be shown as a POSIX ACL.
  const uint32_t granted = context_.loader.granted_beyond_mode(operation.lock, inode);
  if (granted == 0) return std::nullopt;
  return acl::from_mode_and_user(inode.attributes.mode, ::geteuid(), granted);
}

std::vector<std::string> Workspace::list_xattrs(InodeId id) {
  ChangeTree::Operation operation(context_.tree);
  Inode& inode = context_.tree.get(id);
  std::vector<std::string> keys;
  if (is_new_without_xattrs(inode)) return keys;
  for (const auto& [key, value] : context_.loader.xattrs(operation.lock, inode)) keys.push_back(key);
  return keys;
}

std::vector<InodeId> Workspace::files_being_written() {
  const TreeLock lock(context_.tree);
  std::vector<InodeId> ids;
  for (const InodeId id : context_.tree.open_files) {
    if (context_.tree.get(id).references.writers > 0) ids.push_back(id);
  }
  return ids;
}

bool Workspace::pin(InodeId id) {
  const TreeLock lock(context_.tree);
  Inode* inode = context_.tree.find(id);
  if (inode != nullptr) ++inode->references.pins;
  return inode != nullptr;
}

void Workspace::unpin(InodeId id, uint64_t count) {
  const TreeLock lock(context_.tree);
  Inode* inode = context_.tree.find(id);
  if (inode != nullptr) context_.tree.unpin(*inode, count);
}

void Workspace::forget(InodeId id, uint64_t count) {
  const ChangeTree::Operation operation(context_.tree, ChangeTree::IfFrozen::proceed);
  Inode* inode = context_.tree.find(id);
  if (inode == nullptr) return;
  if (inode->references.pins <= count) context_.loader.note_forgotten(*inode);
  context_.tree.unpin(*inode, count);
}

}  // namespace canny
