#include "txn/tree/locator.hpp"

#include <cerrno>

namespace canny {

bool Locator::has_moved(const Hop& hop) const {
  const Node* node = tree_.find(hop.id);
  return node == nullptr || node->staging.moves != hop.moves;
}

SharedDirectory Locator::directory(TreeLock& lock, NodeId id) {
  for (;;) {
    if (SharedDirectory opened = try_to_open(lock, id)) return opened;
  }
}

// Opening changes nothing, so it goes ahead and asks afterwards whether the name still meant the same.
SharedDirectory Locator::try_to_open(TreeLock& lock, NodeId id) {
  std::vector<Hop> hops;
  SharedDirectory opened;
  while ((opened = cache_.find(id)) == nullptr) {
    const Node& node = tree_.get(id);
    const StagedPlace place = node.is_old() ? node.whereabouts() : node.staging.place;
    if (!place) throw IoError(ENOENT, "open", ChangeTree::path_of(node));
    hops.push_back({id, place.name, node.staging.moves});
    if (node.staging.moves % 2 == 1) {
      tree_.wait(lock, [&] { return has_moved(hops.back()); });
      return nullptr;
    }
    id = place.directory->id;
  }

  for (; !hops.empty(); hops.pop_back()) {
    std::optional<Directory> child;
    try {
      const bool revalidates = revalidates_;
      const Unlocked unlocked(lock);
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

File Locator::open_staged(TreeLock& lock, const Node& node, int flags) {
  for (;;) {
    tree_.wait(lock, [&] { return node.staging.moves % 2 == 0; });
    if (!node.staging.place) throw IoError(ENOENT, "open", ChangeTree::path_of(node));
    const Hop hop{node.id, node.staging.place.name, node.staging.moves};
    std::optional<File> file;
    try {
      const SharedDirectory parent = directory(lock, node.staging.place.directory->id);
      const Unlocked unlocked(lock);
      file = parent->open_own_file(hop.name, flags);
    } catch (const IoError&) {
      if (!has_moved(hop)) throw;
    }
    if (!has_moved(hop)) return std::move(*file);
  }
}

File Locator::open_original(TreeLock& lock, const Node& node, int flags) {
  return at_origin(lock, node, [&](const Directory& parent, const std::string& name) {
    return parent.open_own_file(name, flags);
  });
}

}  // namespace canny
