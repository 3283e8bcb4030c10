#include "txn/tree/direct.hpp"

#include <fcntl.h>

#include <cerrno>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny::direct {
namespace {

// The job removed a directory and made one of the same name, so the one on the target serves again.
void take_place_of(ChangeTree& tree, Inode& directory, DentryMap::node_type gone) {
  Inode& removed = *gone.mapped().inode;
  directory.dir->removed = std::exchange(removed.dir->removed, {});
  for (auto& [text, name] : directory.dir->removed) name.directory = &directory;
  transfer_staged_children(tree, removed, directory);
  directory.change.dirty.permissions = directory.attributes.mode != removed.original.attributes->mode;
  removed.original.dentry = nullptr;
  ++removed.references.pins;  // The names of direct files that were removed still lead through it.
  tree.recount(removed);
}

// False if the transaction has other plans for what the target has under the directory's name.
bool may_become_real(const Inode& directory) {
  const DentryMap& gone = directory.names->directory->dir->removed;
  const auto earlier = gone.find(directory.names->text);
  return earlier == gone.end() ||
         (earlier->second.inode->is_directory() && earlier->second.inode->names == nullptr);
}

void adopt_real_directory(TreeContext& context, Inode& directory, const Attributes& made) {
  Dentry& name = *directory.names;
  DentryMap& gone = name.directory->dir->removed;
  const auto earlier = gone.find(name.text);
  directory.original.attributes = std::make_unique<Attributes>(made);
  name.directory->dir->staged.needs_sync = true;

  abandon_staged_copy(context, directory);
  if (earlier != gone.end()) take_place_of(context.tree, directory, gone.extract(earlier));
  name.is_original = true;
  directory.original.dentry = &name;
  directory.dir->manifest.is_logged = false;
  context.tree.changed(directory);
  for (const auto& [child, entry] : directory.dir->children) context.tree.changed(*entry.inode);
}

// Makes a new directory and those above it on the target, from the top down.
bool make_real(TreeContext& context, TreeLock& lock, Inode& directory) {
  const auto topmost_new = [&] {
    Inode* top = &directory;
    while (top->parent() != nullptr && !top->parent()->is_old()) top = top->parent();
    return top;
  };
  while (!directory.is_old()) {
    const Inode* const above = topmost_new()->parent();
    if (above == nullptr || topmost_new()->is_temp() || !above->dir->properties.is_writable) return false;
    if (!may_become_real(*topmost_new())) return false;
    const std::string name(topmost_new()->names->text);
    const uint32_t permissions = topmost_new()->change.creation_mode | S_IRWXU;
    const Attributes made = context.opener.in_directory(lock, above->id, [&](const Directory& parent) {
      parent.make_directory(name, permissions);
      return parent.at(name).stat();
    });
    context.tree.listener().quiesce(lock);
    // The job may have renamed it while the lock was released.
    Inode& top = *topmost_new();
    if (!directory.is_old() && top.parent() == above && top.names->text == name && may_become_real(top))
      adopt_real_directory(context, top, made);
  }
  return directory.dir->properties.is_writable;
}

// A file that has lost its name can be reached only through the job's own descriptors.
std::shared_ptr<const File> still_open(const Inode& inode, Access access) {
  std::shared_ptr<const File> best;
  if (!inode.rare) return best;
  for (const auto& [opened_for, file] : inode.rare->direct_files) {
    const bool serves = opened_for == access || (opened_for == Access::write && access == Access::read) ||
                        (opened_for == Access::append && access == Access::read);
    if (serves && !best) best = file.lock();
  }
  return best;
}

// `by_descriptor` is for a file that was removed while it was open.
template <class ByName, class ByDescriptor>
void change(TreeContext& context, TreeLock& lock, Inode& inode, ByName by_name, ByDescriptor by_descriptor) {
  std::optional<Attributes> found;
  if (inode.names != nullptr) {
    found = context.opener.at_origin(lock, inode, [&](const Directory& parent, const std::string& name) {
      by_name(parent, name);
      return parent.at(name).find();
    });
  } else {
    std::shared_ptr<const File> file = still_open(inode, Access::write);
    if (!file) file = still_open(inode, Access::append);
    if (!file) file = still_open(inode, Access::read);
    if (!file) return;
    const TreeUnlock unlocked(lock);
    by_descriptor(*file);
    found = std::exchange(file, nullptr)->metadata().find();
    if (found) found->links = 0;  // NFS keeps it under a hidden name.
  }
  if (found) inode.attributes = *inode.original.attributes = *found;
}

File open_by_name(TreeContext& context, TreeLock& lock, Inode& inode, Access access) {
  const int how = access == Access::append ? O_APPEND : 0;
  try {
    return context.opener.open_original(lock, inode, access == Access::read ? O_RDONLY : O_RDWR | how);
  } catch (const IoError& error) {
    if (error.code() == ENOENT) {
      context.loader.refresh(inode);
      throw IoError(ESTALE, "open", ChangeTree::path_of(inode));
    }
    if (error.code() != EACCES || access == Access::read) throw;
  }
  return context.opener.open_original(lock, inode, O_WRONLY | how);
}

}  // namespace

Inode* create(TreeContext& context, TreeLock& lock, Inode& directory, std::string_view name,
              const NewInode& what) {
  if (directory.dir->removed.contains(name) || !make_real(context, lock, directory) ||
      directory.dir->removed.contains(name)) {
    log::warning(
        "{} stays in the transaction: the job has removed or renamed what the target has at that path",
        escape(ChangeTree::path_of(directory, name)));
    return nullptr;
  }
  const uint32_t umask = directory.dir->properties.has_default_acl ? 0 : what.umask;
  const DirectoryRef parent = context.opener.directory(lock, directory.id);
  Attributes attributes;
  {
    const TreeUnlock unlocked(lock);
    attributes = parent->open_file(std::string(name), O_WRONLY | O_CREAT, what.mode & ALLPERMS & ~umask)
                     .metadata()
                     .stat();
  }
  Dentry* const found = ChangeTree::find_name(directory, name);
  return (found != nullptr ? *found : context.loader.adopt(directory, name, attributes)).inode;
}

std::shared_ptr<const File> open(TreeContext& context, TreeLock& lock, Inode& inode, Access access) {
  if (inode.names == nullptr) {
    if (std::shared_ptr<const File> file = still_open(inode, access)) return file;
    throw IoError(ESTALE, "open", ChangeTree::path_of(inode));
  }
  auto file = std::make_shared<const File>(open_by_name(context, lock, inode, access));
  std::erase_if(inode.rare_fields().direct_files, [](const auto& each) { return each.second.expired(); });
  inode.rare_fields().direct_files.emplace_back(access, file);
  return file;
}

void refresh(TreeContext& context, TreeLock& lock, Inode& inode) {
  change(
      context, lock, inode, [](const Directory&, const std::string&) {}, [](const File&) {});
}

void set_attributes(TreeContext& context, TreeLock& lock, Inode& inode, const AttributeChange& wanted) {
  change(
      context, lock, inode,
      [&](const Directory& parent, const std::string& name) { parent.at(name).apply(wanted); },
      [&](const File& file) { file.metadata().apply(wanted); });
  if (inode.rare) inode.rare->xattrs.reset();
}

void resize(TreeContext& context, TreeLock& lock, Inode& inode, uint64_t size) {
  change(
      context, lock, inode,
      [&](const Directory& parent, const std::string& name) {
        parent.open_own_file(name, O_WRONLY).truncate(size);
      },
      [&](const File& file) { file.truncate(size); });
}

void unlink(TreeContext& context, TreeLock& lock, Dentry& name) {
  Inode& inode = *name.inode;
  context.opener.at_origin(lock, inode,
                           [](const Directory& parent, const std::string& text) { parent.unlink(text); });
  inode.attributes.links = 0;
  if (inode.names != nullptr) context.tree.forget_name(*inode.names);
}

void rename(TreeContext& context, TreeLock& lock, Dentry& name, Inode& directory, std::string_view new_name) {
  Inode& inode = *name.inode;
  const auto is_free = [&] {
    const Dentry* victim = ChangeTree::find_name(directory, new_name);
    return victim != nullptr ? victim->inode->change.is_direct : !directory.dir->removed.contains(new_name);
  };
  if (!is_free() || !make_real(context, lock, directory) || !is_free()) {
    throw IoError(EXDEV, "rename", ChangeTree::path_of(inode));
  }
  const DirectoryRef destination = context.opener.directory(lock, directory.id);
  context.opener.at_origin(lock, inode, [&](const Directory& parent, const std::string& text) {
    parent.rename(text, *destination, std::string(new_name));
  });
  if (Dentry* victim = ChangeTree::find_name(directory, new_name)) context.tree.forget_name(*victim);
  if (inode.names != nullptr) context.tree.forget_name(*inode.names);
  inode.original.dentry = &ChangeTree::add_old_name(directory, new_name, inode);
}

}  // namespace canny::direct
