#include "txn/tree/adoption.hpp"

#include <unistd.h>

#include <cerrno>

#include "txn/format/multinode_layout.hpp"
#include "txn/tree/attributes.hpp"

namespace canny {
namespace {

Inode& add_staged_inode(ChangeTree& tree, uint32_t mode, Inode& holder, std::string_view name)
    REQUIRES(tree_mutex) {
  Inode& inode = tree.add_inode(mode);
  inode.change.creation_mode = mode & ALLPERMS;
  inode.change.was_overwritten = true;
  inode.staging.location = {&holder, std::string(name)};
  ++holder.dir->staged.count;
  if (inode.dir) {
    inode.dir->lookup = {.is_revalidated = true, .is_listed = true};
    inode.dir->properties = {.is_probed = true, .is_writable = true, .is_umask_probed = true};
  }
  return inode;
}

}  // namespace

bool stays_in_shared_directory(const Inode& inode, std::string_view transaction) {
  const Inode* top = nullptr;
  const Inode* at = inode.dir && inode.names == nullptr ? &inode : inode.staging.location.directory;
  for (; at != nullptr && !at->is_old() && at->names == nullptr; at = at->staging.location.directory)
    top = at;
  return top != nullptr && at != nullptr && at->id == root_inode &&
         top->staging.location.name == shared_directory_name(transaction);
}

bool has_adopted_shared_directory(const ChangeTree& tree, std::string_view transaction) {
  return tree.root().dir->staged.occupants.contains(shared_directory_name(transaction));
}

InodeId Workspace::add_holder(InodeId holder, std::string_view name) {
  const ChangeTree::Operation operation(context_.tree);
  Inode& parent = context_.tree.directory(holder);
  Inode& inode = add_staged_inode(context_.tree, S_IFDIR | S_IRWXU, parent, name);
  parent.dir->staged.occupants[std::string(name)] = &inode;
  return inode.id;
}

InodeId Workspace::adopt(InodeId directory, InodeId holder, std::string_view name,
                         const Attributes& attributes, std::string link_text) {
  ChangeTree& tree = context_.tree;
  ChangeTree::Operation operation(tree);
  Inode& parent = tree.directory(directory);
  context_.loader.probe(operation.lock, parent);
  if (context_.loader.find(operation.lock, parent, name) != nullptr)
    throw IoError(EEXIST, "create", ChangeTree::path_of(parent, name));
  if (!parent.dir->properties.is_writable && parent.attributes.uid != ::geteuid())
    throw IoError(EACCES, "create", ChangeTree::path_of(parent, name));

  Inode& inode = add_staged_inode(tree, attributes.mode, tree.directory(holder), name);
  const uint64_t inode_number = inode.attributes.inode_number;
  inode.attributes = attributes;
  inode.attributes.inode_number = inode_number;
  if (inode.dir) {
    inode.dir->properties.device = parent.dir->properties.device;
  } else {
    inode.attributes.links = 1;
  }
  if (attributes.is_symlink()) inode.rare_fields().link_text = std::move(link_text);
  tree.add_name(parent, name, inode);
  if (holder != directory) touch_directory(tree, parent, inode.dir ? 1 : 0);
  const InodeId id = inode.id;
  tree.mark_changed(inode);
  return id;
}

}  // namespace canny
