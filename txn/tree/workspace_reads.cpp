// The calls of Workspace that read, or that change attributes.
#include <cerrno>

#include "txn/tree/acl.hpp"
#include "txn/tree/attributes.hpp"
#include "txn/tree/direct.hpp"

namespace canny {

namespace {

NodeInfo info_for_caller(Model& model, TreeLock& lock, Node& node) {
  if (node.is_direct) direct::refresh(model, lock, node);
  // The kernel asks for an ACL only if the mode has a group bit. These two bits allow nothing by themselves.
  const bool needs_group_bit = model.tree.options().writer == Writer::job &&
                               (node.attributes.mode & S_IRWXG) == 0 &&
                               model.originals.granted_beyond_mode(lock, node) != 0;
  NodeInfo info = info_of(node);
  if (needs_group_bit) info.attributes.mode |= node.folder ? S_IWGRP : S_IXGRP;
  return info;
}

std::optional<std::string> stored_xattr(Model& model, TreeLock& lock, Node& node, const std::string& key) {
  if (!node.is_old() && !node.extras) return std::nullopt;
  if (key.starts_with("system.posix_acl_") && !model.originals.supports_xattr(lock, key)) return std::nullopt;
  const Xattrs& xattrs = model.originals.xattrs(lock, node);
  const auto found = xattrs.find(key);
  return found == xattrs.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

std::optional<NodeInfo> Workspace::lookup(NodeId directory, std::string_view name) {
  ChangeTree::Call call(model_.tree);
  const Name* found = model_.originals.find(call.lock, model_.tree.directory(directory), name);
  if (found == nullptr) return std::nullopt;
  return info_for_caller(model_, call.lock, *found->node);
}

NodeInfo Workspace::stat(NodeId id) {
  ChangeTree::Call call(model_.tree);
  return info_for_caller(model_, call.lock, model_.tree.get(id));
}

std::vector<NamedNode> Workspace::list(NodeId directory) {
  ChangeTree::Call call(model_.tree);
  Node& node = model_.tree.directory(directory);
  model_.originals.read_directory(call.lock, node);
  std::vector<NamedNode> entries;
  entries.reserve(node.folder->names.size());
  for (const auto& [text, name] : node.folder->names) entries.push_back({text, info_of(*name.node)});
  return entries;
}

NodeId Workspace::parent_of(NodeId directory) {
  const TreeLock lock = model_.tree.lock();
  const Node* parent = model_.tree.directory(directory).parent();
  return parent != nullptr ? parent->id : directory;
}

std::string Workspace::read_link(NodeId id) {
  ChangeTree::Call call(model_.tree);
  return model_.originals.link_text(call.lock, model_.tree.get(id));
}

std::string Workspace::path_of(NodeId id) {
  const TreeLock lock = model_.tree.lock();
  return ChangeTree::path_of(model_.tree.get(id));
}

bool Workspace::would_be_direct(NodeId directory, std::string_view name) {
  if (!has_direct_files()) return false;
  const TreeLock lock = model_.tree.lock();
  return model_.originals.is_direct(model_.tree.directory(directory), name);
}

bool Workspace::has_direct_files() const { return static_cast<bool>(model_.tree.options().is_direct); }

struct statvfs Workspace::stat_file_system() {
  TreeLock lock = model_.tree.lock();
  const Unlocked unlocked(lock);
  return model_.site.root().stat_file_system();
}

NodeInfo Workspace::set_attributes(NodeId id, const AttributeChange& change) {
  ChangeTree::Call call(model_.tree);
  Node& node = model_.tree.get(id);
  const Pinned pinned(model_.tree, node);
  node.is_direct ? direct::set_attributes(model_, call.lock, node, change)
                 : change_attributes(model_, call.lock, node, change);
  return node.is_direct ? info_of(node) : info_for_caller(model_, call.lock, node);
}

std::optional<std::string> Workspace::get_xattr(NodeId id, const std::string& key) {
  ChangeTree::Call call(model_.tree);
  Node& node = model_.tree.get(id);
  const Pinned pinned(model_.tree, node);
  std::optional<std::string> value = stored_xattr(model_, call.lock, node, key);
  if (value || key != acl::access_key) return value;
  // The kernel checks only modes and POSIX ACLs, so what an NFSv4 ACL grants has to be shown as one.
  const uint32_t granted = model_.originals.granted_beyond_mode(call.lock, node);
  if (granted == 0) return std::nullopt;
  return acl::granting(node.attributes.mode, ::geteuid(), granted);
}

std::vector<std::string> Workspace::list_xattrs(NodeId id) {
  ChangeTree::Call call(model_.tree);
  Node& node = model_.tree.get(id);
  std::vector<std::string> keys;
  if (!node.is_old() && !node.extras) return keys;
  for (const auto& [key, value] : model_.originals.xattrs(call.lock, node)) keys.push_back(key);
  return keys;
}

std::vector<NodeId> Workspace::files_being_written() {
  const TreeLock lock = model_.tree.lock();
  std::vector<NodeId> ids;
  for (const NodeId id : model_.tree.open_files) {
    if (model_.tree.get(id).writers > 0) ids.push_back(id);
  }
  return ids;
}

bool Workspace::pin(NodeId id) {
  const TreeLock lock = model_.tree.lock();
  Node* node = model_.tree.find(id);
  if (node != nullptr) ++node->pins;
  return node != nullptr;
}

void Workspace::unpin(NodeId id, uint64_t count) {
  const TreeLock lock = model_.tree.lock();
  Node* node = model_.tree.find(id);
  if (node != nullptr) model_.tree.unpin(*node, count);
}

}  // namespace canny
