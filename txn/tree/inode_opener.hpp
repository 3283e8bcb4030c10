// Opens an inode's file or directory on the target. This is safe while the shipper renames that entry or a
// directory above it.
#pragma once

#include "txn/base/error.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

class InodeOpener : Immovable {
 public:
  InodeOpener(ChangeTree& tree, OpenTarget& target) : tree_(tree), cache_(root_inode, target.root_ref()) {}

  // Opens an old directory, or a new directory's staged copy.
  [[nodiscard]] DirectoryRef directory(TreeLock& lock, InodeId id) REQUIRES(tree_mutex);
  // The caller must keep the inode from being freed.
  [[nodiscard]] File open_staged(TreeLock& lock, const Inode& inode, int flags) REQUIRES(tree_mutex);
  [[nodiscard]] File open_original(TreeLock& lock, const Inode& inode, int flags) REQUIRES(tree_mutex);

  // Runs `action` on a directory, with the lock released. If another client has replaced the directory or one
  // above it, the handle is stale. The path is then resolved again, as the kernel would do in a run without
  // canny.
  template <class Action>
  auto in_directory(TreeLock& lock, InodeId id, Action action) REQUIRES(tree_mutex) {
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

  // This is like in_directory(), but `action` gets the directory and the name that an old inode has on the
  // target.
  template <class Action>
  auto at_original(TreeLock& lock, const Inode& inode, Action action) REQUIRES(tree_mutex) {
    const StagedLocation location =
        inode.id == root_inode ? StagedLocation{&tree_.root(), "."} : inode.current_location();
    return in_directory(lock, location.directory->id,
                        [&](const Directory& parent) { return action(parent, location.name); });
  }

  void forget(InodeId id) { cache_.erase(id); }
  void forget_all() { cache_.clear(); }
  // Closes all cached directories. From then on, each directory on a path is revalidated before a lookup in
  // it.
  void resolve_again() REQUIRES(tree_mutex) {
    forget_all();
    revalidates_ = true;
  }

 private:
  struct PathComponent {
    InodeId id;
    std::string name;
    uint32_t generation;
  };

  [[nodiscard]] bool has_moved(const PathComponent& component) const REQUIRES(tree_mutex);
  // Returns null if a concurrent rename changed the path.
  DirectoryRef try_to_open(TreeLock& lock, InodeId id) REQUIRES(tree_mutex);

  ChangeTree& tree_;
  DirectoryCache cache_;
  bool revalidates_ GUARDED_BY(tree_mutex) = false;
};

}  // namespace canny
