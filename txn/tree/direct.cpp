#include "txn/tree/direct.hpp"

#include <fcntl.h>

#include <cerrno>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny::direct {
namespace {

// Gives the entries that are staged in one directory to another node, which now stands for it.
void hand_over_staged(ChangeTree& tree, Node& from, Node& to) {
  to.folder->occupants = std::exchange(from.folder->occupants, {});
  to.folder->staged_count = std::exchange(from.folder->staged_count, 0);
  to.folder->needs_sync = from.folder->needs_sync;
  tree.for_each([&](Node& node) {
    for (StagedPlace* place : {&node.staging.place, node.staging.destination.get()}) {
      if (place != nullptr && place->directory == &from) place->directory = &to;
    }
  });
}

// The staged copy passes to a node without a name, which the shipper empties and deletes.
void abandon_staged_copy(Model& model, Node& directory) {
  if (!directory.staging.place) return;
  Node& ghost = model.tree.add_node(S_IFDIR);
  hand_over_staged(model.tree, directory, ghost);
  ghost.staging = std::exchange(directory.staging, {.is_queued = directory.staging.is_queued});
  ghost.staging.is_queued = false;
  directory.staging.moves = ghost.staging.moves + 2;
  for (StagedPlace* place : {&ghost.staging.place, ghost.staging.destination.get()}) {
    if (place != nullptr) place->directory->folder->occupants[place->name] = &ghost;
  }
  model.locator.forget(directory.id);
  model.tree.changed(ghost);
}

// The job removed a directory and made one of the same name, so the one on the target serves again.
void take_place_of(ChangeTree& tree, Node& directory, Names::node_type gone) {
  Node& removed = *gone.mapped().node;
  directory.folder->gone = std::exchange(removed.folder->gone, {});
  for (auto& [text, name] : directory.folder->gone) name.directory = &directory;
  hand_over_staged(tree, removed, directory);
  directory.wanted.permissions = directory.attributes.mode != removed.seen->mode;
  removed.origin = nullptr;
  ++removed.pins;  // The names of direct files that were removed still lead through it.
  tree.recount(removed);
}

bool make_one_real(Model& model, Node& directory, const Directory& parent) {
  Name& name = *directory.names;
  Names& gone = name.directory->folder->gone;
  const auto earlier = gone.find(name.text);
  if (earlier != gone.end() &&
      (!earlier->second.node->is_directory() || earlier->second.node->names != nullptr)) {
    return false;
  }
  const std::string text(name.text);
  parent.make_directory(text, directory.creation_mode | S_IRWXU);
  directory.seen = std::make_unique<Attributes>(parent.at(text).stat());
  name.directory->folder->needs_sync = true;

  abandon_staged_copy(model, directory);
  if (earlier != gone.end()) take_place_of(model.tree, directory, gone.extract(earlier));
  name.on_disk = true;
  directory.origin = &name;
  directory.folder->is_logged = false;
  model.tree.changed(directory);
  for (const auto& [child, entry] : directory.folder->names) model.tree.changed(*entry.node);
  return true;
}

// Makes a new directory and those above it on the target, from the top down.
bool make_real(Model& model, TreeLock& lock, Node& directory) {
  const auto topmost_new = [&] {
    Node* top = &directory;
    while (top->parent() != nullptr && !top->parent()->is_old()) top = top->parent();
    return top;
  };
  while (!directory.is_old()) {
    const Node* const above = topmost_new()->parent();
    if (above == nullptr || topmost_new()->is_temp() || !above->folder->is_writable) return false;
    const SharedDirectory parent = model.locator.directory(lock, above->id);
    model.tree.courier().wait_for_lull(lock);
    if (directory.is_old() || topmost_new()->parent() != above) continue;
    if (!make_one_real(model, *topmost_new(), *parent)) return false;
  }
  return directory.folder->is_writable;
}

template <class Action>
void change(Model& model, TreeLock& lock, Node& node, Action action) {
  if (node.names == nullptr) return;  // It was removed while it was open.
  const auto found =
      model.locator.at_origin(lock, node, [&](const Directory& parent, const std::string& name) {
        action(parent, name);
        return parent.at(name).find();
      });
  if (found) node.attributes = *node.seen = *found;
}

}  // namespace

Node* create(Model& model, TreeLock& lock, Node& directory, std::string_view name, const NewNode& what) {
  if (directory.folder->gone.contains(name) || !make_real(model, lock, directory) ||
      directory.folder->gone.contains(name)) {
    log::warning(
        "{} stays in the transaction: the job has removed or renamed what the target has at that path",
        escape(ChangeTree::path_of(directory, name)));
    return nullptr;
  }
  const uint32_t umask = directory.folder->has_default_acl ? 0 : what.umask;
  const SharedDirectory parent = model.locator.directory(lock, directory.id);
  Attributes attributes;
  {
    const Unlocked unlocked(lock);
    attributes = parent->open_file(std::string(name), O_WRONLY | O_CREAT, what.mode & ALLPERMS & ~umask)
                     .inode()
                     .stat();
  }
  Name* const found = ChangeTree::find_name(directory, name);
  return (found != nullptr ? *found : model.originals.adopt(directory, name, attributes)).node;
}

std::shared_ptr<const File> open(Model& model, TreeLock& lock, Node& node, Access access) {
  const int how = access == Access::append ? O_APPEND : 0;
  try {
    return std::make_shared<File>(
        model.locator.open_original(lock, node, access == Access::read ? O_RDONLY : O_RDWR | how));
  } catch (const IoError& error) {
    if (error.code() == ENOENT) {
      model.originals.refresh(node);
      throw IoError(ESTALE, "open", ChangeTree::path_of(node));
    }
    if (error.code() != EACCES || access == Access::read) throw;
  }
  return std::make_shared<File>(model.locator.open_original(lock, node, O_WRONLY | how));
}

void refresh(Model& model, TreeLock& lock, Node& node) {
  change(model, lock, node, [](const Directory&, const std::string&) {});
}

void set_attributes(Model& model, TreeLock& lock, Node& node, const AttributeChange& wanted) {
  change(model, lock, node,
         [&](const Directory& parent, const std::string& name) { parent.at(name).apply(wanted); });
  if (node.extras) node.extras->xattrs.reset();
}

void resize(Model& model, TreeLock& lock, Node& node, uint64_t size) {
  change(model, lock, node, [&](const Directory& parent, const std::string& name) {
    parent.open_own_file(name, O_WRONLY).truncate(size);
  });
}

void unlink(Model& model, TreeLock& lock, Name& name) {
  Node& node = *name.node;
  model.locator.at_origin(lock, node,
                          [](const Directory& parent, const std::string& text) { parent.unlink(text); });
  node.attributes.links = 0;
  if (node.names != nullptr) model.tree.forget_name(*node.names);
}

void rename(Model& model, TreeLock& lock, Name& name, Node& directory, std::string_view new_name) {
  Node& node = *name.node;
  const auto is_free = [&] {
    const Name* victim = ChangeTree::find_name(directory, new_name);
    return victim != nullptr ? victim->node->is_direct : !directory.folder->gone.contains(new_name);
  };
  if (!is_free() || !make_real(model, lock, directory) || !is_free()) {
    throw IoError(EXDEV, "rename", ChangeTree::path_of(node));
  }
  const SharedDirectory destination = model.locator.directory(lock, directory.id);
  model.locator.at_origin(lock, node, [&](const Directory& parent, const std::string& text) {
    parent.rename(text, *destination, std::string(new_name));
  });
  if (Name* victim = ChangeTree::find_name(directory, new_name)) model.tree.forget_name(*victim);
  if (node.names != nullptr) model.tree.forget_name(*node.names);
  node.origin = &ChangeTree::add_old_name(directory, new_name, node);
}

}  // namespace canny::direct
