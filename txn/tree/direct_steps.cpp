// This file has the functions of Workspace that let direct files work on several nodes.
//
// Each node writes its direct files straight to the target, so there is nothing to merge. But the
// coordinator's tree must learn of them, and of the directories that were created for them.
#include <unistd.h>

#include <iterator>
#include <utility>

#include "txn/base/hidden_names.hpp"
#include "txn/exec/retry.hpp"
#include "txn/tree/direct.hpp"

namespace canny {
namespace {

// Looks again at each name of a direct file's path that is in an old directory. Returns the file's directory,
// or null if the tree has none.
Inode* look_along(TreeContext& context, TreeLock& lock, const Path& path, Workspace::StaleNames& stale)
    REQUIRES(tree_mutex) {
  Inode* directory = &context.tree.root();
  for (auto each = path.begin(); each != path.end(); ++each) {
    const InodePin pinned(context.tree, *directory);
    const std::string& text = each->native();
    const bool is_last = std::next(each) == path.end();
    if (directory->is_old() && (is_last || !directory->dir->has_child(text))) {
      direct::look_again(context, lock, *directory, text);
      stale.insert({{directory->id, text}, {directory->id, ""}});
    }
    if (is_last) break;
    const Dentry* name = context.loader.find(lock, *directory, text);
    if (name == nullptr || !name->inode->dir) return nullptr;
    directory = name->inode;
  }
  return directory;
}

// The files in twins lose their names, and are found again once their directories are old. A descriptor of
// the job's keeps working without a name.
void drop_files_in_twins(ChangeTree& tree) REQUIRES(tree_mutex) {
  for (const InodeId id : std::exchange(tree.open_steps.pinned, {})) {
    Inode& inode = tree.get(id);
    if (inode.change.is_direct && inode.rare && inode.rare->base_location) {
      inode.rare->base_location = {};
      if (inode.names != nullptr) {
        tree.open_steps.changed_elsewhere.insert(ChangeTree::path_of(inode));
        tree.forget_name(*inode.names);
      }
      // The original name of an old inode must be in an old directory. No entry of the tree has this one.
      inode.original.dentry = nullptr;
      tree.forget_name(tree.add_old_name(tree.root(), lock_name, inode));
    }
    --inode.references.pins;
    tree.free_if_unused(inode);
  }
}

}  // namespace

void direct::look_again(TreeContext& context, TreeLock& lock, Inode& directory, const std::string& text) {
  bool exists = false;
  ignore_missing([&]() REQUIRES(tree_mutex) {
    context.opener.in_directory(lock, directory.id, [&](const Directory& opened) {
      // The first stat makes an NFS client drop the misses that it has cached.
      exists = opened.at("").exists() && opened.at(text).exists();
    });
  });
  LookupState& lookup = directory.dir->lookup;
  if (Dentry* name = context.tree.find_name(directory, text)) {
    if (!exists && name->inode->change.is_direct) context.tree.forget_name(*name);
  } else if (exists && !directory.dir->removed.contains(text)) {
    lookup.absent.erase(text);
    if (lookup.is_listed) lookup.unfetched.insert(text);
  } else {
    lookup.unfetched.erase(text);
  }
}

void Workspace::begin_step() {
  const ChangeTree::Operation operation(context_.tree);
  ++context_.tree.open_steps.count;
}

// The part may have removed a directory after its direct files, and the merge must find it empty.
void Workspace::expect_direct_changes(const std::vector<std::string>& paths, StaleNames& stale) {
  ChangeTree::Operation operation(context_.tree);
  for (const Path path : paths) {
    context_.tree.direct_changes.note_changed(path.native());
    context_.tree.open_steps.changed_elsewhere.insert(path.native());
    look_along(context_, operation.lock, path, stale);
  }
}

void Workspace::end_step(StaleNames& stale) {
  ChangeTree::Operation operation(context_.tree);
  if (--context_.tree.open_steps.count > 0) return;
  drop_files_in_twins(context_.tree);
  for (const Path path : std::exchange(context_.tree.open_steps.changed_elsewhere, {})) {
    Inode* directory = look_along(context_, operation.lock, path, stale);
    if (directory == nullptr || directory->is_old()) continue;
    const InodePin pinned(context_.tree, *directory);
    if (direct::create_on_target(context_, operation.lock, *directory, ::geteuid()))
      look_along(context_, operation.lock, path, stale);
  }
}

void Workspace::note_direct_change(const std::string& path) {
  const TreeLock lock(context_.tree);
  context_.tree.direct_changes.note_changed(path);
}

}  // namespace canny
