#include "txn/tree/inode_opener.hpp"

#include <cerrno>

namespace canny {

bool InodeOpener::has_moved(const Hop& hop) const {
  const Inode* inode = tree_.find(hop.id);
  return inode == nullptr || inode->staging.generation != hop.moves;
}

DirectoryRef InodeOpener::directory(TreeLock& lock, InodeId id) {
  for (;;) {
    if (DirectoryRef opened = try_to_open(lock, id)) return opened;
  }
}

// Opening changes nothing, so it goes ahead and asks afterwards whether the name still meant the same.
DirectoryRef InodeOpener::try_to_open(TreeLock& lock, InodeId id) {
  std::vector<Hop> hops;
  DirectoryRef opened;
  while ((opened = cache_.find(id)) == nullptr) {
    const Inode& inode = tree_.get(id);
    const StagedLocation place = inode.is_old() ? inode.current_location() : inode.staging.location;
    if (!place) throw IoError(ENOENT, "open", ChangeTree::path_of(inode));
    hops.push_back({id, place.name, inode.staging.generation});
    if (inode.staging.generation % 2 == 1) {
      tree_.wait(lock, [&] { return has_moved(hops.back()); });
      return nullptr;
    }
    id = place.directory->id;
  }

  for (; !hops.empty(); hops.pop_back()) {
    std::optional<Directory> child;
    try {
      const bool revalidates = revalidates_;
      const TreeUnlock unlocked(lock);
      if (revalidates) static_cast<void>(opened->at("").stat(Freshness::fresh));
      child = opened->open_directory(hops.back().name);
    } catch (const IoError&) {
      if (!has_moved(hops.back())) throw;
    }
    if (has_moved(hops.back())) return nullptr;
    opened = cache_.insert(hops.back().id, std::move(*child));
  }
  return opened;
}

File InodeOpener::open_staged(TreeLock& lock, const Inode& inode, int flags) {
  for (;;) {
    tree_.wait(lock, [&] { return inode.staging.generation % 2 == 0; });
    if (!inode.staging.location) throw IoError(ENOENT, "open", ChangeTree::path_of(inode));
    const Hop hop{inode.id, inode.staging.location.name, inode.staging.generation};
    std::optional<File> file;
    try {
      const DirectoryRef parent = directory(lock, inode.staging.location.directory->id);
      const TreeUnlock unlocked(lock);
      file = parent->open_own_file(hop.name, flags);
    } catch (const IoError&) {
      if (!has_moved(hop)) throw;
    }
    if (!has_moved(hop)) return std::move(*file);
  }
}

File InodeOpener::open_original(TreeLock& lock, const Inode& inode, int flags) {
  return at_origin(lock, inode, [&](const Directory& parent, const std::string& name) {
    return parent.open_own_file(name, flags);
  });
}

}  // namespace canny
