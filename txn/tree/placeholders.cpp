#include "txn/tree/placeholders.hpp"

#include <cerrno>
#include <vector>

#include "txn/base/error.hpp"
#include "txn/tree/attributes.hpp"
#include "txn/tree/tree_context.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

bool is_temp_name(const ChangeTree& tree, const Inode& directory, std::string_view text, bool is_directory) {
  const PathFilter& filter = tree.options().is_temp;
  if (!filter) return false;
  // The filter is asked even below a temporary directory, because it notes which of its globs have matched.
  if (filter(ChangeTree::path_of(directory, text), is_directory)) return true;
  if (directory.names == nullptr || !directory.names->is_placeholder) return directory.is_temp();
  return is_temp_name(tree, *directory.parent(), directory.names->text, true);
}

void publish_placeholders(ChangeTree& tree, Inode& directory) {
  std::vector<Dentry*> names;
  for (Dentry* name = directory.names; name != nullptr && name->is_placeholder; name = name->directory->names)
    names.push_back(name);
  // A directory can ship only after its parent.
  for (; !names.empty(); names.pop_back()) {
    Dentry& name = *names.back();
    name.is_placeholder = false;
    name.is_temp = is_temp_name(tree, *name.directory, name.text, true);
    touch_directory(tree, *name.directory, 0);
    tree.mark_changed(*name.inode);
  }
}

InodeId Workspace::add_placeholder(InodeId directory, std::string_view name, const NewInode& what) {
  ChangeTree& tree = context_.tree;
  ChangeTree::Operation operation(tree);
  Inode& parent = tree.directory(directory);
  context_.loader.probe(operation.lock, parent);
  context_.loader.probe_umask(operation.lock, parent);
  if (context_.loader.find(operation.lock, parent, name) != nullptr)
    throw IoError(EEXIST, "create", ChangeTree::path_of(parent, name));
  Inode& inode = make_inode(tree, parent, what);
  Dentry& added = tree.add_name(parent, name, inode);
  added.is_temp = added.is_placeholder = true;
  // A link count of 1 means that the file system does not count subdirectories.
  if (inode.dir && parent.attributes.links > 1) ++parent.attributes.links;
  tree.mark_changed(inode);
  return inode.id;
}

}  // namespace canny
