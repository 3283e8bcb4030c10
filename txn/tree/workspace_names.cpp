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
  Node& directory;
  std::string_view text;
  std::string_view action;

  [[nodiscard]] Name* name() const { return ChangeTree::find_name(directory, text); }
  [[nodiscard]] Name& existing() const {
    require(name() != nullptr, ENOENT);
    return *name();
  }
  void require(bool condition, int error) const {
    if (!condition) throw IoError(error, action, ChangeTree::path_of(directory, text));
  }
};

Operand fetch(Model& model, TreeLock& lock, NodeId directory, std::string_view text,
              std::string_view action) {
  const Operand operand{model.tree.directory(directory), text, action};
  operand.require(is_plain_name(text), EINVAL);
  model.originals.find(lock, operand.directory, text);
  model.originals.probe(lock, operand.directory);
  return operand;
}

void require_writable(const Operand& operand) {
  const Attributes& directory = operand.directory.attributes;
  operand.require(directory.links > 0, ENOENT);
  const bool was_made_so = directory.uid == ::geteuid() && (directory.mode & S_IWUSR) != 0;
  operand.require(operand.directory.folder->is_writable || was_made_so, EACCES);
}

void require_removable(const Operand& operand) {
  const Node& node = *operand.existing().node;
  require_writable(operand);
  const Attributes& directory = operand.directory.attributes;
  const uint32_t user = ::geteuid();
  operand.require(
      (directory.mode & S_ISVTX) == 0 || user == 0 || user == directory.uid || user == node.attributes.uid,
      EPERM);
  operand.require(!node.is_directory() || !node.is_old() ||
                      node.seen->device == operand.directory.folder->device || !operand.existing().on_disk,
                  EBUSY);
}

bool is_temp(const ChangeTree& tree, const Node& directory, std::string_view text, const Node& node) {
  const PathFilter& filter = tree.options().is_temp;
  return filter && (directory.is_temp() || filter(ChangeTree::path_of(directory, text), node.is_directory()));
}

// Calls `visit` with each known name below a directory, parents first.
void walk(const Node& top, const std::function<void(Name&)>& visit) {
  for (std::vector<const Node*> left{&top}; !left.empty();) {
    const Node* node = left.back();
    left.pop_back();
    if (!node->folder) continue;
    for (auto& [text, name] : node->folder->names) {
      visit(name);
      left.push_back(name.node);
    }
  }
}

void place(ChangeTree& tree, const Operand& operand, Node& node) {
  const auto classify = [&](Name& name) {
    const bool was_temp = name.is_temp;
    name.is_temp = !name.node->is_old() && is_temp(tree, *name.directory, name.text, *name.node);
    return name.is_temp != was_temp;
  };
  classify(tree.add_name(operand.directory, operand.text, node));
  stamp_directory(tree, operand.directory, node.folder ? 1 : 0);
  tree.changed(node);
  if (!tree.options().is_temp) return;
  walk(node, [&](Name& name) {
    if (classify(name)) tree.changed(*name.node);
  });
}

void take_out(ChangeTree& tree, Name& name) {
  name.node->attributes.changed = ChangeTree::now();
  stamp_directory(tree, *name.directory, name.node->folder ? -1 : 0);
  tree.remove_name(name);
}

void remove(ChangeTree& tree, Name& name) {
  Node& node = *name.node;
  take_out(tree, name);
  node.attributes.links = node.folder ? 0 : std::max(node.attributes.links, 1U) - 1;
  tree.changed(node);
}

// What the target has cannot become temp, since the commit would lose it.
void require_may_go_to(const ChangeTree& tree, const Node& node, const Operand& from, const Operand& to) {
  from.require(from.directory.folder->device == to.directory.folder->device, EXDEV);
  if (!is_temp(tree, to.directory, to.text, node)) return;
  from.require(!node.is_old(), EXDEV);
  walk(node, [&](const Name& name) { from.require(!name.node->is_old(), EXDEV); });
}

void require_movable(const ChangeTree& tree, const Operand& from, const Operand& to) {
  require_removable(from);
  Node& node = *from.existing().node;
  if (node.folder) {
    for (const Node* above = &to.directory; above != nullptr; above = above->parent())
      from.require(above != &node, EINVAL);
  }
  require_may_go_to(tree, node, from, to);
  // It is created where it ends up, and there its mode would be worked out another way.
  if (!node.is_old() && &from.directory != &to.directory && !node.attributes.is_symlink()) {
    const auto differs = [](const Node& directory) {
      return directory.folder->has_default_acl || (directory.attributes.mode & S_ISGID) != 0;
    };
    if (differs(from.directory) || differs(to.directory))
      node.wanted.permissions = node.staging.is_stale = true;
  }
}

Node& add_new_node(Model& model, TreeLock& lock, NodeId directory, std::string_view name, const NewNode& what,
                   const std::function<void(Node&)>& before_shipping) {
  model.tree.courier().admit(lock);
  const Operand operand = fetch(model, lock, directory, name, "create");
  model.originals.probe_umask(lock, operand.directory);
  operand.require(operand.name() == nullptr, EEXIST);
  require_writable(operand);
  if (S_ISREG(what.mode) && model.originals.is_direct(operand.directory, name)) {
    if (Node* node = direct::create(model, lock, operand.directory, name, what)) return *node;
  }
  Node& node = make_node(model.tree, operand.directory, what);
  before_shipping(node);
  place(model.tree, operand, node);
  return node;
}

}  // namespace

NodeInfo Workspace::make(NodeId directory, std::string_view name, const NewNode& what) {
  ChangeTree::Call call(model_.tree);
  return info_of(add_new_node(model_, call.lock, directory, name, what,
                              [](Node& node) { node.was_overwritten = true; }));
}

OpenFile Workspace::create(NodeId directory, std::string_view name, const NewNode& what, Access access) {
  std::optional<OpenFile> file;  // Closing it takes the lock, so it outlives the call.
  ChangeTree::Call call(model_.tree);
  Node& node = add_new_node(model_, call.lock, directory, name, what, [&](Node& made) {
    made.was_overwritten = access != Access::append;
    made.closed_as = ++model_.tree.closes;
    file.emplace(OpenFile(model_, made.id, access, nullptr));
  });
  if (!file) return {model_, node.id, access, direct::open(model_, call.lock, node, access)};
  return std::move(*file);
}

NodeInfo Workspace::link(NodeId id, NodeId directory, std::string_view name) {
  ChangeTree::Call call(model_.tree);
  const Operand operand = fetch(model_, call.lock, directory, name, "link");
  Node& node = model_.tree.get(id);
  if (node.is_old() && node.names != nullptr) model_.originals.probe(call.lock, *node.names->directory);
  operand.require(operand.name() == nullptr, EEXIST);
  require_writable(operand);
  operand.require(!node.is_directory(), EPERM);
  operand.require(node.attributes.links > 0, ENOENT);
  operand.require(!node.is_direct, EXDEV);
  if (node.names != nullptr)
    require_may_go_to(model_.tree, node, {*node.names->directory, node.names->text, "link"}, operand);
  ++node.attributes.links;
  node.attributes.changed = ChangeTree::now();
  place(model_.tree, operand, node);
  return info_of(node);
}

void Workspace::unlink(NodeId directory, std::string_view name) {
  ChangeTree::Call call(model_.tree);
  const Operand operand = fetch(model_, call.lock, directory, name, "remove");
  operand.require(!operand.existing().node->is_directory(), EISDIR);
  require_removable(operand);
  Name& found = operand.existing();
  found.node->is_direct ? direct::unlink(model_, call.lock, found) : remove(model_.tree, found);
}

void Workspace::remove_directory(NodeId directory, std::string_view name) {
  ChangeTree::Call call(model_.tree);
  const Operand operand = fetch(model_, call.lock, directory, name, "remove");
  operand.require(operand.existing().node->is_directory(), ENOTDIR);
  require_removable(operand);
  operand.require(model_.originals.is_empty(call.lock, *operand.existing().node), ENOTEMPTY);
  remove(model_.tree, operand.existing());
}

void Workspace::remove_tree(NodeId directory, std::string_view name) {
  ChangeTree::Call call(model_.tree);
  const Operand operand = fetch(model_, call.lock, directory, name, "remove");
  require_removable(operand);
  std::vector<Name*> names{&operand.existing()};
  walk(*names.front()->node, [&](Name& below) { names.push_back(&below); });
  for (; !names.empty(); names.pop_back()) {
    names.back()->unseen = true;
    remove(model_.tree, *names.back());
  }
}

void Workspace::rename(NodeId directory, std::string_view name, NodeId new_directory,
                       std::string_view new_name, RenameMode mode) {
  ChangeTree& tree = model_.tree;
  ChangeTree::Call call(tree);
  const Operand from = fetch(model_, call.lock, directory, name, "rename");
  const Operand to = fetch(model_, call.lock, new_directory, new_name, "rename onto");
  const bool replaces_directory =
      mode == RenameMode::replace && to.name() != nullptr && to.name()->node->folder;
  const bool is_occupied = replaces_directory && !model_.originals.is_empty(call.lock, *to.name()->node);

  Node& node = *from.existing().node;
  Node* const other = mode == RenameMode::exchange || to.name() != nullptr ? to.existing().node : nullptr;
  to.require(other == nullptr || mode != RenameMode::no_replace, EEXIST);
  if (other == &node) return;
  other != nullptr ? require_removable(to) : require_writable(to);
  if (mode == RenameMode::exchange) {
    from.require(!node.is_direct && !other->is_direct, EXDEV);
    require_movable(tree, to, from);
  } else if (other != nullptr) {
    to.require(node.is_directory() == other->is_directory(), node.is_directory() ? ENOTDIR : EISDIR);
    to.require(!is_occupied, ENOTEMPTY);
  }
  require_movable(tree, from, to);
  if (node.is_direct) return direct::rename(model_, call.lock, from.existing(), to.directory, new_name);

  // A new file that is renamed into place stands for the whole result, and is no append to another's.
  for (Node* moved : {&node, other}) {
    if (moved != nullptr && !moved->is_old()) moved->was_overwritten = true;
  }
  const Pinned while_nameless(tree, node);
  take_out(tree, from.existing());
  if (mode == RenameMode::exchange) {
    take_out(tree, to.existing());
    place(tree, from, *other);
  } else if (other != nullptr) {
    remove(tree, to.existing());
  }
  place(tree, to, node);
}

}  // namespace canny
