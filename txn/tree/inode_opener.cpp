#include "txn/tree/inode_opener.hpp"

#include <cerrno>

namespace canny {

bool InodeOpener::has_moved(const PathComponent& component) const {
  const Inode* inode = tree_.find(component.id);
  return inode == nullptr || inode->staging.generation != component.generation;
}

DirectoryRef InodeOpener::directory(TreeLock& lock, InodeId id) {
  for (;;) {
    if (DirectoryRef opened = try_to_open(lock, id)) return opened;
  }
}

// An open changes nothing, so it needs no protection from a concurrent rename. The function opens each
// directory first, and checks afterwards that the directory has not moved.
DirectoryRef InodeOpener::try_to_open(TreeLock& lock, InodeId id) {
  std::vector<PathComponent> components;
  DirectoryRef opened;
  while ((opened = cache_.find(id)) == nullptr) {
    const Inode& inode = tree_.get(id);
    const StagedLocation location = inode.is_old() ? inode.current_location() : inode.staging.location;
    if (!location) throw IoError(ENOENT, "open", ChangeTree::path_of(inode));
    components.push_back({id, location.name, inode.staging.generation});
    if (inode.staging.generation % 2 == 1) {
      tree_.wait(lock, [&]() REQUIRES(tree_mutex) { return has_moved(components.back()); });
      return nullptr;
    }
    id = location.directory->id;
  }

  for (; !components.empty(); components.pop_back()) {
    std::optional<Directory> child;
    try {
      const bool revalidates = revalidates_;
      const TreeUnlock unlocked(lock);
      if (revalidates) static_cast<void>(opened->at("").stat(Freshness::fresh));
      child = opened->open_directory(components.back().name);
    } catch (const IoError&) {
      if (!has_moved(components.back())) throw;
    }
    if (has_moved(components.back())) return nullptr;
    opened = cache_.insert(components.back().id, std::move(*child));
  }
  return opened;
}

File InodeOpener::open_staged(TreeLock& lock, const Inode& inode, int flags) {
  for (;;) {
    tree_.wait(lock, [&]() REQUIRES(tree_mutex) { return inode.staging.generation % 2 == 0; });
    if (!inode.staging.location) throw IoError(ENOENT, "open", ChangeTree::path_of(inode));
    const PathComponent component{inode.id, inode.staging.location.name, inode.staging.generation};
    std::optional<File> file;
    try {
      const DirectoryRef parent = directory(lock, inode.staging.location.directory->id);
      const TreeUnlock unlocked(lock);
      file = parent->open_own_file(component.name, flags);
    } catch (const IoError&) {
      if (!has_moved(component)) throw;
    }
    if (!has_moved(component)) return std::move(*file);
  }
}

File InodeOpener::open_original(TreeLock& lock, const Inode& inode, int flags) {
  return at_original(lock, inode, [&](const Directory& parent, const std::string& name) {
    return parent.open_own_file(name, flags);
  });
}

}  // namespace canny
