#include "txn/tree/direct.hpp"

#include <fcntl.h>

#include <cerrno>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny::direct {
namespace {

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

// False if the transaction has other plans for what the target has under the directory's name.
bool may_become_real(const Node& directory) {
  const Names& gone = directory.names->directory->folder->gone;
  const auto earlier = gone.find(directory.names->text);
  return earlier == gone.end() ||
         (earlier->second.node->is_directory() && earlier->second.node->names == nullptr);
}

void adopt_real_directory(Model& model, Node& directory, const Attributes& made) {
  Name& name = *directory.names;
  Names& gone = name.directory->folder->gone;
  const auto earlier = gone.find(name.text);
  directory.seen = std::make_unique<Attributes>(made);
  name.directory->folder->needs_sync = true;

  abandon_staged_copy(model, directory);
  if (earlier != gone.end()) take_place_of(model.tree, directory, gone.extract(earlier));
  name.on_disk = true;
  directory.origin = &name;
  directory.folder->is_logged = false;
  model.tree.changed(directory);
  for (const auto& [child, entry] : directory.folder->names) model.tree.changed(*entry.node);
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
    if (!may_become_real(*topmost_new())) return false;
    const std::string name(topmost_new()->names->text);
    const uint32_t permissions = topmost_new()->creation_mode | S_IRWXU;
    const Attributes made = model.locator.in_directory(lock, above->id, [&](const Directory& parent) {
      parent.make_directory(name, permissions);
      return parent.at(name).stat();
    });
    model.tree.courier().wait_for_lull(lock);
    // The job may have renamed it while the lock was released.
    Node& top = *topmost_new();
    if (!directory.is_old() && top.parent() == above && top.names->text == name && may_become_real(top))
      adopt_real_directory(model, top, made);
  }
  return directory.folder->is_writable;
}

// A file that has lost its name can be reached only through the job's own descriptors.
std::shared_ptr<const File> still_open(const Node& node, Access access) {
  std::shared_ptr<const File> best;
  if (!node.extras) return best;
  for (const auto& [opened_for, file] : node.extras->direct_files) {
    const bool serves = opened_for == access || (opened_for == Access::write && access == Access::read) ||
                        (opened_for == Access::append && access == Access::read);
    if (serves && !best) best = file.lock();
  }
  return best;
}

// `by_descriptor` is for a file that was removed while it was open.
template <class ByName, class ByDescriptor>
void change(Model& model, TreeLock& lock, Node& node, ByName by_name, ByDescriptor by_descriptor) {
  std::optional<Attributes> found;
  if (node.names != nullptr) {
    found = model.locator.at_origin(lock, node, [&](const Directory& parent, const std::string& name) {
      by_name(parent, name);
      return parent.at(name).find();
    });
  } else {
    std::shared_ptr<const File> file = still_open(node, Access::write);
    if (!file) file = still_open(node, Access::append);
    if (!file) file = still_open(node, Access::read);
    if (!file) return;
    const Unlocked unlocked(lock);
    by_descriptor(*file);
    found = std::exchange(file, nullptr)->inode().find();
    if (found) found->links = 0;  // NFS keeps it under a hidden name.
  }
  if (found) node.attributes = *node.seen = *found;
}

File open_by_name(Model& model, TreeLock& lock, Node& node, Access access) {
  const int how = access == Access::append ? O_APPEND : 0;
  try {
    return model.locator.open_original(lock, node, access == Access::read ? O_RDONLY : O_RDWR | how);
  } catch (const IoError& error) {
    if (error.code() == ENOENT) {
      model.originals.refresh(node);
      throw IoError(ESTALE, "open", ChangeTree::path_of(node));
    }
    if (error.code() != EACCES || access == Access::read) throw;
  }
  return model.locator.open_original(lock, node, O_WRONLY | how);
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
  if (node.names == nullptr) {
    if (std::shared_ptr<const File> file = still_open(node, access)) return file;
    throw IoError(ESTALE, "open", ChangeTree::path_of(node));
  }
  auto file = std::make_shared<const File>(open_by_name(model, lock, node, access));
  std::erase_if(node.extra().direct_files, [](const auto& each) { return each.second.expired(); });
  node.extra().direct_files.emplace_back(access, file);
  return file;
}

void refresh(Model& model, TreeLock& lock, Node& node) {
  change(
      model, lock, node, [](const Directory&, const std::string&) {}, [](const File&) {});
}

void set_attributes(Model& model, TreeLock& lock, Node& node, const AttributeChange& wanted) {
  change(
      model, lock, node,
      [&](const Directory& parent, const std::string& name) { parent.at(name).apply(wanted); },
      [&](const File& file) { file.inode().apply(wanted); });
  if (node.extras) node.extras->xattrs.reset();
}

void resize(Model& model, TreeLock& lock, Node& node, uint64_t size) {
  change(
      model, lock, node,
      [&](const Directory& parent, const std::string& name) {
        parent.open_own_file(name, O_WRONLY).truncate(size);
      },
      [&](const File& file) { file.truncate(size); });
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
