// Opens what a node stands for on the target, while the shipper may be renaming it or a directory above it.
#pragma once

#include "txn/exec/open_target.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

class InodeOpener : Immovable {
 public:
  InodeOpener(ChangeTree& tree, OpenTarget& target) : tree_(tree), cache_(root_inode, target.shared_root()) {}

  // An old directory itself, or a new one's staged copy.
  [[nodiscard]] DirectoryRef directory(TreeLock& lock, InodeId id);
  // The caller keeps the node alive.
  [[nodiscard]] File open_staged(TreeLock& lock, const Inode& inode, int flags);
  [[nodiscard]] File open_original(TreeLock& lock, const Inode& inode, int flags);

  // Runs `action` on a directory, with the lock released. If the handle is stale, because another client has
  // replaced the directory or one above it, the path is resolved again, as the kernel does for a direct run.
  template <class Action>
  auto in_directory(TreeLock& lock, InodeId id, Action action) {
    for (bool is_first = true;; is_first = false) {
      try {
        const DirectoryRef opened = directory(lock, id);
        const TreeUnlock unlocked(lock);
        return action(*opened);
      } catch (const IoError& error) {
        if (error.code() != ESTALE || !is_first) throw;
        resolve_again();
      }
    }
  }

  // The same on an old node's entry.
  template <class Action>
  auto at_origin(TreeLock& lock, const Inode& inode, Action action) {
    const StagedLocation place =
        inode.id == root_inode ? StagedLocation{&tree_.root(), "."} : inode.current_location();
    return in_directory(lock, place.directory->id,
                        [&](const Directory& parent) { return action(parent, place.name); });
  }

  void forget(InodeId id) { cache_.erase(id); }
  void forget_all() { cache_.clear(); }
  // The same, and from now on each directory on a path is revalidated before a name is looked up in it.
  void resolve_again() {
    forget_all();
    revalidates_ = true;
  }

 private:
  struct Hop {
    InodeId id;
    std::string name;
    uint32_t moves;
  };

  [[nodiscard]] bool has_moved(const Hop& hop) const;
  // Null if a rename got in the way.
  DirectoryRef try_to_open(TreeLock& lock, InodeId id);

  ChangeTree& tree_;
  DirectoryCache cache_;
  bool revalidates_ = false;
};

}  // namespace canny
