// The calls of Workspace that add, remove or change names. Each first fetches all that it depends on, which
// may release the lock, and then changes the tree in one go.
#include <unistd.h>

#include <cerrno>

#include "txn/base/names.hpp"
#include "txn/tree/attributes.hpp"
#include "txn/tree/direct.hpp"

namespace canny {
namespace {

// A name that a call is about.
struct Operand {
  Inode& directory;
  std::string_view text;
  std::string_view action;

  [[nodiscard]] Dentry* name() const { return ChangeTree::find_name(directory, text); }
  [[nodiscard]] Dentry& existing() const {
    require(name() != nullptr, ENOENT);
    return *name();
  }
  void require(bool condition, int error) const {
    if (!condition) throw IoError(error, action, ChangeTree::path_of(directory, text));
  }
};

Operand fetch(TreeContext& context, TreeLock& lock, InodeId directory, std::string_view text,
              std::string_view action) {
  const Operand operand{context.tree.directory(directory), text, action};
  operand.require(is_plain_name(text), EINVAL);
  context.loader.find(lock, operand.directory, text);
  context.loader.probe(lock, operand.directory);
  return operand;
}

void require_writable(const Operand& operand) {
  const Attributes& directory = operand.directory.attributes;
  operand.require(directory.links > 0, ENOENT);
  const bool was_made_so = directory.uid == ::geteuid() && (directory.mode & S_IWUSR) != 0;
  operand.require(operand.directory.dir->properties.is_writable || was_made_so, EACCES);
}

void require_removable(const Operand& operand) {
  const Inode& inode = *operand.existing().inode;
  require_writable(operand);
  const Attributes& directory = operand.directory.attributes;
  const uint32_t user = ::geteuid();
  operand.require(
      (directory.mode & S_ISVTX) == 0 || user == 0 || user == directory.uid || user == inode.attributes.uid,
      EPERM);
  operand.require(!inode.is_directory() || !inode.is_old() ||
                      inode.original.attributes->device == operand.directory.dir->properties.device ||
                      !operand.existing().is_original,
                  EBUSY);
}

bool is_temp(const ChangeTree& tree, const Inode& directory, std::string_view text, const Inode& inode) {
  const PathFilter& filter = tree.options().is_temp;
  return filter &&
         (directory.is_temp() || filter(ChangeTree::path_of(directory, text), inode.is_directory()));
}

// Calls `visit` with each known name below a directory, parents first.
void walk(const Inode& top, const std::function<void(Dentry&)>& visit) {
  for (std::vector<const Inode*> left{&top}; !left.empty();) {
    const Inode* inode = left.back();
    left.pop_back();
    if (!inode->dir) continue;
    for (auto& [text, name] : inode->dir->children) {
      visit(name);
      left.push_back(name.inode);
    }
  }
}

void place(ChangeTree& tree, const Operand& operand, Inode& inode) {
  const auto classify = [&](Dentry& name) {
    const bool was_temp = name.is_temp;
    name.is_temp = !name.inode->is_old() && is_temp(tree, *name.directory, name.text, *name.inode);
    return name.is_temp != was_temp;
  };
  classify(tree.add_name(operand.directory, operand.text, inode));
  touch_directory(tree, operand.directory, inode.dir ? 1 : 0);
  tree.changed(inode);
  if (!tree.options().is_temp) return;
  walk(inode, [&](Dentry& name) {
    if (classify(name)) tree.changed(*name.inode);
  });
}

void take_out(ChangeTree& tree, Dentry& name) {
  name.inode->attributes.changed = ChangeTree::now();
  touch_directory(tree, *name.directory, name.inode->dir ? -1 : 0);
  tree.remove_name(name);
}

void remove(ChangeTree& tree, Dentry& name) {
  Inode& inode = *name.inode;
  take_out(tree, name);
  inode.attributes.links = inode.dir ? 0 : std::max(inode.attributes.links, 1U) - 1;
  tree.changed(inode);
}

// What the target has cannot become temp, since the commit would lose it.
void require_may_go_to(const ChangeTree& tree, const Inode& inode, const Operand& from, const Operand& to) {
  from.require(from.directory.dir->properties.device == to.directory.dir->properties.device, EXDEV);
  if (!is_temp(tree, to.directory, to.text, inode)) return;
  from.require(!inode.is_old(), EXDEV);
  walk(inode, [&](const Dentry& name) { from.require(!name.inode->is_old(), EXDEV); });
}

void require_movable(const ChangeTree& tree, const Operand& from, const Operand& to) {
  require_removable(from);
  Inode& inode = *from.existing().inode;
  if (inode.dir) {
    for (const Inode* above = &to.directory; above != nullptr; above = above->parent())
      from.require(above != &inode, EINVAL);
  }
  require_may_go_to(tree, inode, from, to);
  // It is created where it ends up, and there its mode would be worked out another way.
  if (!inode.is_old() && &from.directory != &to.directory && !inode.attributes.is_symlink()) {
    const auto differs = [](const Inode& directory) {
      return directory.dir->properties.has_default_acl || (directory.attributes.mode & S_ISGID) != 0;
    };
    if (differs(from.directory) || differs(to.directory))
      inode.change.dirty.permissions = inode.staging.is_stale = true;
  }
}

Inode& add_new_inode(TreeContext& context, TreeLock& lock, InodeId directory, std::string_view name,
                     const NewInode& what, const std::function<void(Inode&)>& before_shipping) {
  context.tree.listener().wait_for_backlog(lock);
  const Operand operand = fetch(context, lock, directory, name, "create");
  context.loader.probe_umask(lock, operand.directory);
  operand.require(operand.name() == nullptr, EEXIST);
  require_writable(operand);
  if (S_ISREG(what.mode) && context.loader.is_direct(operand.directory, name)) {
    if (Inode* inode = direct::create(context, lock, operand.directory, name, what)) return *inode;
  }
  Inode& inode = make_inode(context.tree, operand.directory, what);
  before_shipping(inode);
  place(context.tree, operand, inode);
  return inode;
}

}  // namespace

InodeInfo Workspace::make(InodeId directory, std::string_view name, const NewInode& what) {
  ChangeTree::Operation operation(context_.tree);
  return info_of(add_new_inode(context_, operation.lock, directory, name, what,
                               [](Inode& inode) { inode.change.was_overwritten = true; }));
}

OpenFile Workspace::create(InodeId directory, std::string_view name, const NewInode& what, Access access) {
  std::optional<OpenFile> file;  // Closing it takes the lock, so it outlives the call.
  ChangeTree::Operation operation(context_.tree);
  Inode& inode = add_new_inode(context_, operation.lock, directory, name, what, [&](Inode& made) {
    made.change.was_overwritten = access != Access::append;
    made.change.close_order = ++context_.tree.closes;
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
  if (inode.names != nullptr)
    require_may_go_to(context_.tree, inode, {*inode.names->directory, inode.names->text, "link"}, operand);
  ++inode.attributes.links;
  inode.attributes.changed = ChangeTree::now();
  place(context_.tree, operand, inode);
  return info_of(inode);
}

void Workspace::unlink(InodeId directory, std::string_view name) {
  ChangeTree::Operation operation(context_.tree);
  const Operand operand = fetch(context_, operation.lock, directory, name, "remove");
  operand.require(!operand.existing().inode->is_directory(), EISDIR);
  require_removable(operand);
  Dentry& found = operand.existing();
  found.inode->change.is_direct ? direct::unlink(context_, operation.lock, found)
                                : remove(context_.tree, found);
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
  walk(*names.front()->inode, [&](Dentry& below) { names.push_back(&below); });
  for (; !names.empty(); names.pop_back()) {
    names.back()->unseen = true;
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
  other != nullptr ? require_removable(to) : require_writable(to);
  if (mode == RenameMode::exchange) {
    from.require(!inode.change.is_direct && !other->change.is_direct, EXDEV);
    require_movable(tree, to, from);
  } else if (other != nullptr) {
    to.require(inode.is_directory() == other->is_directory(), inode.is_directory() ? ENOTDIR : EISDIR);
    to.require(!is_occupied, ENOTEMPTY);
  }
  require_movable(tree, from, to);
  if (inode.change.is_direct)
    return direct::rename(context_, operation.lock, from.existing(), to.directory, new_name);

  // A new file that is renamed into place stands for the whole result, and is no append to another's.
  for (Inode* moved : {&inode, other}) {
    if (moved != nullptr && !moved->is_old()) moved->change.was_overwritten = true;
  }
  const InodePin while_nameless(tree, inode);
  take_out(tree, from.existing());
  if (mode == RenameMode::exchange) {
    take_out(tree, to.existing());
    place(tree, from, *other);
  } else if (other != nullptr) {
    remove(tree, to.existing());
  }
  place(tree, to, inode);
}

}  // namespace canny
