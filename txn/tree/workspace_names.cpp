// This file has the functions of Workspace that add, remove or change names. Each one first fetches all that
// it depends on, which may release the lock. It then changes the tree without releasing the lock.
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <tuple>

#include "txn/base/acl.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/id_map.hpp"
#include "txn/base/log.hpp"
#include "txn/tree/attributes.hpp"
#include "txn/tree/direct.hpp"
#include "txn/tree/placeholders.hpp"

namespace canny {
namespace {

// This is a name that an operation works on, with the verb to use in its error messages.
struct Operand {
  const ChangeTree& tree;
  Inode& directory;
  std::string_view text;
  std::string_view action;

  [[nodiscard]] Dentry* name() const REQUIRES(tree_mutex) { return tree.find_name(directory, text); }
  [[nodiscard]] Dentry& existing() const REQUIRES(tree_mutex) {
    require(name() != nullptr, ENOENT);
    return *name();
  }
  void require(bool condition, int error) const REQUIRES(tree_mutex) {
    if (!condition) throw IoError(error, action, ChangeTree::path_of(directory, text));
  }
};

Operand fetch(TreeContext& context, TreeLock& lock, InodeId directory, std::string_view text,
              std::string_view action) REQUIRES(tree_mutex) {
  const Operand operand{context.tree, context.tree.directory(directory), text, action};
  operand.require(is_path_component(text), EINVAL);
  context.loader.find(lock, operand.directory, text);
  context.loader.probe(lock, operand.directory);
  return operand;
}

void require_writable(const Operand& operand) REQUIRES(tree_mutex) {
  const Attributes& directory = operand.directory.attributes;
  operand.require(directory.links > 0, ENOENT);
  // The probe saw the old mode, and the job may have made its own directory writable since.
  const bool was_made_so = directory.uid == ::geteuid() && (directory.mode & S_IWUSR) != 0 &&
                           (is_own(directory) || operand.directory.change.dirty.permissions);
  operand.require(operand.directory.dir->properties.is_writable || was_made_so, EACCES);
}

// In a sticky directory, only the owner of an entry or of the directory may remove or rename the entry.
void require_sticky_permission(const Operand& operand, const Inode& inode) REQUIRES(tree_mutex) {
  const Attributes& directory = operand.directory.attributes;
  const uint32_t user = ::geteuid();
  operand.require((directory.mode & S_ISVTX) == 0 || is_root_over(inode.attributes) ||
                      user == directory.uid || user == inode.attributes.uid,
                  EPERM);
}

void require_removable(const Operand& operand) REQUIRES(tree_mutex) {
  const Inode& inode = *operand.existing().inode;
  require_writable(operand);
  require_sticky_permission(operand, inode);
  operand.require(!inode.is_directory() || !inode.is_old() ||
                      inode.original.attributes->device == operand.directory.dir->properties.device ||
                      !operand.existing().is_original,
                  EBUSY);
}

// Calls `visit` for each known name below a directory, with parents before their children.
void walk(const ChangeTree& tree, const Inode& top, const std::function<void(Dentry&)>& visit)
    REQUIRES(tree_mutex) {
  for (std::vector<const Inode*> left{&top}; !left.empty();) {
    const Inode* inode = left.back();
    left.pop_back();
    if (!inode->dir) continue;
    for (auto& [text, name] : tree.children(*inode)) {
      visit(name);
      left.push_back(name.inode);
    }
  }
}

void attach_name(ChangeTree& tree, const Operand& operand, Inode& inode) REQUIRES(tree_mutex) {
  const auto classify = [&](Dentry& name) REQUIRES(tree_mutex) {
    const bool was_temp = name.is_temp;
    name.is_temp =
        name.is_placeholder ||
        (!name.inode->is_old() && is_temp_name(tree, *name.directory, name.text, name.inode->is_directory()));
    return name.is_temp != was_temp;
  };
  Dentry& added = tree.add_name(operand.directory, operand.text, inode);
  classify(added);
  if (!added.is_temp) publish_placeholders(tree, operand.directory);
  touch_directory(tree, operand.directory, inode.dir ? 1 : 0);
  tree.mark_changed(inode);
  if (!tree.options().is_temp) return;
  walk(tree, inode, [&](Dentry& name) REQUIRES(tree_mutex) {
    if (classify(name)) tree.mark_changed(*name.inode);
  });
}

void detach_name(ChangeTree& tree, Dentry& name) REQUIRES(tree_mutex) {
  name.inode->attributes.changed = ChangeTree::now();
  touch_directory(tree, *name.directory, name.inode->dir ? -1 : 0);
  tree.remove_name(name);
}

void remove(ChangeTree& tree, Dentry& name) REQUIRES(tree_mutex) {
  Inode& inode = *name.inode;
  detach_name(tree, name);
  inode.attributes.links = inode.dir ? 0 : std::max(inode.attributes.links, 1U) - 1;
  tree.mark_changed(inode);
}

// An old entry may not get a temporary name, because the commit would then delete it. EXDEV makes `mv` copy
// instead.
void require_valid_destination(const ChangeTree& tree, const Inode& inode, const Operand& from,
                               const Operand& to) REQUIRES(tree_mutex) {
  from.require(from.directory.dir->properties.device == to.directory.dir->properties.device, EXDEV);
  if (!is_temp_name(tree, to.directory, to.text, inode.is_directory())) return;
  from.require(!inode.is_old(), EXDEV);
  walk(tree, inode,
       [&](const Dentry& name) REQUIRES(tree_mutex) { from.require(!name.inode->is_old(), EXDEV); });
}

bool passes_on_attributes(const Inode& directory) REQUIRES(tree_mutex) {
  // The job may have changed the directory since an entry inherited from it.
  const DirectoryProperties& properties = directory.dir->properties;
  const bool was_changed = ::geteuid() == 0 && (properties.sets_group || properties.sets_acl);
  return was_changed || properties.has_default_acl || (directory.attributes.mode & S_ISGID) != 0;
}

// A new entry is created in its final directory, where a default ACL or the setgid bit would give it other
// attributes. Root can always set the right ones, and must do so if its job has processes of other users.
void keep_inherited_attributes(ChangeTree& tree, Inode& inode, const Inode& from, const Inode& to)
    REQUIRES(tree_mutex) {
  if (inode.is_old() || &from == &to || (!passes_on_attributes(from) && !passes_on_attributes(to))) return;
  if (!inode.attributes.is_symlink()) {
    inode.change.dirty.permissions = true;
    inode.staging.is_stale = true;
  }
  // The output of a user namespace may be committed outside it, where its ids have other numbers.
  if (::geteuid() != 0 || NamespaceIds::of_this_process().users.size() == 1) return;
  const bool involves_acl = from.dir->properties.has_default_acl || from.dir->properties.sets_acl ||
                            to.dir->properties.has_default_acl;
  const auto keep = [&](Inode& entry) REQUIRES(tree_mutex) {
    if (entry.is_old() || !is_root_over(entry.attributes)) return;
    set_inherited_explicitly(entry, involves_acl ? Inherited::group_and_acl : Inherited::group);
    tree.mark_changed(entry);
  };
  keep(inode);
  walk(tree, inode, [&](Dentry& name) REQUIRES(tree_mutex) { keep(*name.inode); });
}

void require_movable(const ChangeTree& tree, const Operand& from, const Operand& to) REQUIRES(tree_mutex) {
  require_removable(from);
  Inode& inode = *from.existing().inode;
  if (inode.dir) {
    for (const Inode* above = &to.directory; above != nullptr; above = above->parent())
      from.require(above != &inode, EINVAL);
  }
  require_valid_destination(tree, inode, from, to);
  if (inode.is_old() && !inode.dir && inode.attributes.links > 1)
    require_sticky_permission(to, inode);  // See link().
}

// A job sees only the errno, so its log gets the reason.
void require_room_for_entry(ChangeTree& tree, const Operand& operand) REQUIRES(tree_mutex) {
  const uint64_t limit = tree.options().max_entries;
  if (tree.totals().entries < limit) return;
  const std::string reason = fmt::format("a transaction can hold at most {} new or changed entries", limit);
  const bool is_job = tree.options().writer == WriterKind::job;
  if (is_job && !std::exchange(tree.has_warned_of_entry_limit, true))
    log::warning("{}, so the job cannot create more; `canny checkpoint` starts the count again", reason);
  throw IoError(EDQUOT, operand.action, ChangeTree::path_of(operand.directory, operand.text),
                reason + "; divide the work between several commands");
}

Inode& add_new_inode(TreeContext& context, TreeLock& lock, InodeId directory, std::string_view name,
                     const NewInode& what, const std::function<void(Inode&)>& before_shipping)
    REQUIRES(tree_mutex) {
  context.tree.listener().wait_for_backlog(lock);
  const Operand operand = fetch(context, lock, directory, name, "create");
  context.loader.probe_umask(lock, operand.directory);
  operand.require(operand.name() == nullptr, EEXIST);
  require_writable(operand);
  if (S_ISREG(what.mode) && context.loader.is_direct(operand.directory, name)) {
    publish_placeholders(context.tree, operand.directory);
    if (Inode* inode = direct::create(context, lock, operand.directory, name, what)) return *inode;
  }
  require_room_for_entry(context.tree, operand);
  Inode& inode = make_inode(context.tree, operand.directory, what);
  before_shipping(inode);
  attach_name(context.tree, operand, inode);
  return inode;
}

}  // namespace

InodeInfo Workspace::make(InodeId directory, std::string_view name, const NewInode& what) {
  ChangeTree::Operation operation(context_.tree);
  return info_of(add_new_inode(context_, operation.lock, directory, name, what,
                               [](Inode& inode)
                                   REQUIRES(tree_mutex) { inode.change.was_overwritten = true; }));
}

OpenFile Workspace::create(InodeId directory, std::string_view name, const NewInode& what, Access access) {
  std::optional<OpenFile> file;  // Closing the file takes the lock, so the file must outlive the operation.
  ChangeTree::Operation operation(context_.tree);
  Inode& inode =
      add_new_inode(context_, operation.lock, directory, name, what, [&](Inode& made) REQUIRES(tree_mutex) {
        made.change.was_overwritten = access != Access::append;
        made.change.close_order = context_.tree.next_close_order();
        file.emplace(OpenFile(context_, made.id, access, nullptr));
      });
  if (!file) return {context_, inode.id, access, direct::open(context_, operation.lock, inode, access)};
  return std::move(*file);
}

InodeInfo Workspace::link(InodeId id, InodeId directory, std::string_view name) {
  ChangeTree::Operation operation(context_.tree);
  const Operand operand = fetch(context_, operation.lock, directory, name, "link");
  Inode& inode = context_.tree.get(id);
  if (inode.is_old() && inode.names != nullptr)
    context_.loader.probe(operation.lock, *inode.names->directory);
  operand.require(operand.name() == nullptr, EEXIST);
  require_writable(operand);
  operand.require(!inode.is_directory(), EPERM);
  operand.require(inode.attributes.links > 0, ENOENT);
  operand.require(!inode.change.is_direct, EXDEV);
  require_room_for_entry(context_.tree, operand);
  // The commit makes the link under a hidden name, and must then be able to rename it.
  if (inode.is_old()) require_sticky_permission(operand, inode);
  if (inode.names != nullptr)
    require_valid_destination(context_.tree, inode,
                              {context_.tree, *inode.names->directory, inode.names->text, "link"}, operand);
  if (inode.names != nullptr && ::geteuid() == 0)
    keep_inherited_attributes(context_.tree, inode, *inode.names->directory, operand.directory);
  ++inode.attributes.links;
  inode.attributes.changed = ChangeTree::now();
  attach_name(context_.tree, operand, inode);
  return info_of(inode);
}

void Workspace::prepare_for_changes(InodeId directory) {
  for (const std::string& key : {acl::access_key, acl::default_key}) std::ignore = get_xattr(directory, key);
  ChangeTree::Operation operation(context_.tree);
  context_.loader.probe(operation.lock, context_.tree.directory(directory));
}

void Workspace::unlink(InodeId directory, std::string_view name) {
  ChangeTree::Operation operation(context_.tree);
  const Operand operand = fetch(context_, operation.lock, directory, name, "remove");
  operand.require(!operand.existing().inode->is_directory(), EISDIR);
  require_removable(operand);
  Dentry& found = operand.existing();
  if (found.inode->change.is_direct) {
    direct::unlink(context_, operation.lock, found);
  } else {
    remove(context_.tree, found);
  }
}

void Workspace::remove_directory(InodeId directory, std::string_view name) {
  ChangeTree::Operation operation(context_.tree);
  const Operand operand = fetch(context_, operation.lock, directory, name, "remove");
  operand.require(operand.existing().inode->is_directory(), ENOTDIR);
  require_removable(operand);
  operand.require(context_.loader.is_empty(operation.lock, *operand.existing().inode), ENOTEMPTY);
  remove(context_.tree, operand.existing());
}

void Workspace::remove_tree(InodeId directory, std::string_view name) {
  ChangeTree::Operation operation(context_.tree);
  const Operand operand = fetch(context_, operation.lock, directory, name, "remove");
  require_removable(operand);
  std::vector<Dentry*> names{&operand.existing()};
  walk(context_.tree, *names.front()->inode, [&](Dentry& below) { names.push_back(&below); });
  for (; !names.empty(); names.pop_back()) {
    names.back()->is_recursive = true;
    remove(context_.tree, *names.back());
  }
}

void Workspace::rename(InodeId directory, std::string_view name, InodeId new_directory,
                       std::string_view new_name, RenameMode mode) {
  ChangeTree& tree = context_.tree;
  ChangeTree::Operation operation(tree);
  const Operand from = fetch(context_, operation.lock, directory, name, "rename");
  const Operand to = fetch(context_, operation.lock, new_directory, new_name, "rename onto");
  const bool replaces_directory =
      mode == RenameMode::replace && to.name() != nullptr && to.name()->inode->dir;
  const bool is_occupied = replaces_directory && !context_.loader.is_empty(operation.lock, *to.name()->inode);

  Inode& inode = *from.existing().inode;
  Inode* const other = mode == RenameMode::exchange || to.name() != nullptr ? to.existing().inode : nullptr;
  to.require(other == nullptr || mode != RenameMode::no_replace, EEXIST);
  if (other == &inode) return;
  if (other != nullptr) {
    require_removable(to);
  } else {
    require_writable(to);
  }
  if (mode == RenameMode::exchange) {
    from.require(!inode.change.is_direct && !other->change.is_direct, EXDEV);
    require_movable(tree, to, from);
    keep_inherited_attributes(tree, *other, to.directory, from.directory);
  } else if (other != nullptr) {
    to.require(inode.is_directory() == other->is_directory(), inode.is_directory() ? ENOTDIR : EISDIR);
    to.require(!is_occupied, ENOTEMPTY);
  }
  require_movable(tree, from, to);
  keep_inherited_attributes(tree, inode, from.directory, to.directory);
  if (inode.change.is_direct) {
    direct::rename(context_, operation.lock, from.existing(), to.directory, new_name);
    return;
  }

  // A new file that is renamed into place is a complete result. It must not be merged with another writer's
  // file as an append.
  for (Inode* moved : {&inode, other}) {
    if (moved != nullptr && !moved->is_old()) moved->change.was_overwritten = true;
  }
  const InodePin while_nameless(tree, inode);
  detach_name(tree, from.existing());
  if (mode == RenameMode::exchange) {
    detach_name(tree, to.existing());
    attach_name(tree, from, *other);
  } else if (other != nullptr) {
    remove(tree, to.existing());
  }
  attach_name(tree, to, inode);
}

}  // namespace canny
