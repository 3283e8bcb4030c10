// Opens what a node stands for on the target, while the shipper may be renaming it or a directory above it.
#pragma once

#include "txn/tree/change_tree.hpp"
#include "txn/work/site.hpp"

namespace canny {

class Locator : Immovable {
 public:
  Locator(ChangeTree& tree, Site& site) : tree_(tree), cache_(root_node, site.shared_root()) {}

  // An old directory itself, or a new one's staged copy.
  [[nodiscard]] SharedDirectory directory(TreeLock& lock, NodeId id);
  // The caller keeps the node alive.
  [[nodiscard]] File open_staged(TreeLock& lock, const Node& node, int flags);
  [[nodiscard]] File open_original(TreeLock& lock, const Node& node, int flags);

  // Runs `action` on a directory, with the lock released. If the handle is stale, because another client has
  // replaced the directory or one above it, the path is resolved again, as the kernel does for a direct run.
  template <class Action>
  auto in_directory(TreeLock& lock, NodeId id, Action action) {
    for (bool is_first = true;; is_first = false) {
      try {
        const SharedDirectory opened = directory(lock, id);
        const Unlocked unlocked(lock);
        return action(*opened);
      } catch (const IoError& error) {
        if (error.code() != ESTALE || !is_first) throw;
        resolve_again();
      }
    }
  }

  // The same on an old node's entry.
  template <class Action>
  auto at_origin(TreeLock& lock, const Node& node, Action action) {
    const StagedPlace place = node.id == root_node ? StagedPlace{&tree_.root(), "."} : node.whereabouts();
    return in_directory(lock, place.directory->id,
                        [&](const Directory& parent) { return action(parent, place.name); });
  }

  void forget(NodeId id) { cache_.erase(id); }
  void forget_all() { cache_.clear(); }
  // The same, and from now on each directory on a path is revalidated before a name is looked up in it.
  void resolve_again() {
    forget_all();
    revalidates_ = true;
  }

 private:
  struct Hop {
    NodeId id;
    std::string name;
    uint32_t moves;
  };

  [[nodiscard]] bool has_moved(const Hop& hop) const;
  // Null if a rename got in the way.
  SharedDirectory try_to_open(TreeLock& lock, NodeId id);

  ChangeTree& tree_;
  DirectoryCache cache_;
  bool revalidates_ = false;
};

}  // namespace canny
