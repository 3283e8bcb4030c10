#include "txn/ship/audit.hpp"

#include <algorithm>
#include <map>

#include "txn/commit/layout.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

struct StagedName {
  NodeId node = no_node;
  std::string name;
  bool is_there = true;
};

struct StagingDirectory {
  std::vector<StagedName> names;
  bool is_there = true;
};

using Directories = std::map<NodeId, StagingDirectory>;

// While a step on a directory is undecided, canny does not know under which name to look inside it.
bool has_known_path(const Node& directory) {
  for (const Node* at = &directory; !at->is_old(); at = at->staging.place.directory) {
    if (!at->staging.place || at->staging.destination || at->staging.is_unsure) return false;
  }
  return true;
}

Directories expected_names(const ChangeTree& tree) {
  Directories directories;
  tree.for_each([&](const Node& node) {
    if (node.staging.is_busy) return;
    for (const StagedPlace* place :
         {&node.staging.place, static_cast<const StagedPlace*>(node.staging.destination.get())}) {
      if (place != nullptr && *place)
        directories[place->directory->id].names.push_back({node.id, place->name});
    }
    if (node.is_old() && node.folder && node.folder->needs_sync) directories.try_emplace(node.id);
  });
  std::erase_if(directories, [&](const auto& each) { return !has_known_path(tree.get(each.first)); });
  return directories;
}

// Null if it is gone.
SharedDirectory open_if_there(Model& model, NodeId id) {
  try {
    TreeLock lock = model.tree.lock();
    return model.locator.directory(lock, id);
  } catch (const IoError& error) {
    if (!is_gone(error) && error.code() != ENOTDIR && error.code() != ELOOP) throw;
    return nullptr;
  }
}

// Returns false if the directory itself is gone.
bool look_for_names(Model& model, NodeId id, bool is_old, std::vector<StagedName>& names) {
  const SharedDirectory directory = open_if_there(model, id);
  std::optional<Attributes> attributes = Attributes{.links = 1};
  std::optional<std::vector<std::string>> listed;
  const bool is_there = directory && unless_gone([&] {
                          // An old directory may be vast, and a new one holds only what was staged.
                          if (is_old) attributes = directory->at("").find(Freshness::fresh);
                          if (attributes && !names.empty())
                            listed = fresh_listing(*directory, *attributes, names.size());
                        }) &&
                        attributes && attributes->links > 0;
  for (StagedName& each : names) {
    each.is_there = is_there && listed && std::ranges::binary_search(*listed, each.name);
    if (is_there && !each.is_there) unless_gone([&] { each.is_there = directory->at(each.name).exists(); });
  }
  return is_there;
}

void look_at_all(Model& model, TreeLock& lock, Directories& directories) {
  std::vector<std::pair<Directories::pointer, bool>> all;
  for (auto& each : directories) all.emplace_back(&each, model.tree.get(each.first).is_old());
  const Unlocked unlocked(lock);
  model.site.pool().for_each(all.size(), [&](size_t i) {
    const NodeId id = all[i].first->first;
    StagingDirectory& directory = all[i].first->second;
    try {
      persist(model.site.target(),
              [&] { directory.is_there = look_for_names(model, id, all[i].second, directory.names); });
    } catch (const IoError& error) {
      if (error.code() != EACCES) throw;
      for (StagedName& each : directory.names)
        each.is_there = true;  // Somebody has closed it, which the check reports.
    }
  });
}

// Where a node was seen: 0, 1 or both of its place and its destination.
struct Sightings {
  int found = 0;
  int looked_for = 0;
  bool has_lost_directory = false;
  bool has_lost_destination = false;
};

std::map<NodeId, Sightings> sightings_of_suspects(const ChangeTree& tree, const Directories& directories) {
  std::map<NodeId, Sightings> suspects;
  for (const auto& [id, directory] : directories) {
    for (const StagedName& each : directory.names) {
      const Node* node = tree.find(each.node);
      if (node == nullptr || (each.is_there && !node->staging.destination)) continue;
      const auto is_here = [&, in = id](const StagedPlace& place) {
        return place && place.directory->id == in && place.name == each.name;
      };
      const bool is_destination = node->staging.destination && is_here(*node->staging.destination);
      if (!is_destination && !is_here(node->staging.place)) continue;
      Sightings& sightings = suspects[each.node];
      ++sightings.looked_for;
      sightings.found += each.is_there ? 1 : 0;
      (is_destination ? sightings.has_lost_destination : sightings.has_lost_directory) = !directory.is_there;
    }
  }
  return suspects;
}

void mark_unshipped(ChangeTree& tree, Placement& placement, Node& node) {
  if (node.folder && node.folder->pen_of != nullptr)
    std::exchange(node.folder->pen_of, nullptr)->folder->pens.clear();
  if (node.content) node.content->forget_staged_file();
  if (node.extras) node.extras->staged.reset();
  node.staging.is_stale = true;
  node.staging.is_replacement = false;
  if (node.staging.destination) placement.forget_destination(node);
  placement.forget_place(node);
  tree.recount(node);
}

}  // namespace

std::vector<NodeId> audit_staged_entries(Model& model, TreeLock& lock, Placement& placement) {
  ChangeTree& tree = model.tree;
  Directories directories = expected_names(tree);
  // An open directory follows a rename, and the commit will go by names.
  model.locator.forget_all();
  look_at_all(model, lock, directories);

  std::vector<NodeId> affected;
  for (const auto& [id, directory] : directories) {
    Node* node = tree.find(id);
    if (directory.is_there || node == nullptr || !node->is_old() ||
        std::exchange(node->folder->is_missing, true))
      continue;
    affected.push_back(id);
  }
  // Nothing is freed before all is marked, since a vanished directory's entries still point to it.
  std::deque<Pinned> pins;
  const std::map<NodeId, Sightings> suspects = sightings_of_suspects(tree, directories);
  for (const auto& [id, sightings] : suspects) pins.emplace_back(tree, tree.get(id));
  for (const auto& [id, sightings] : suspects) {
    Node& node = tree.get(id);
    const bool was_searched = sightings.looked_for == (node.staging.destination ? 2 : 1);
    // An entry whose creation failed is expected to be missing, and is removed as long as its directory is
    // there.
    const bool is_expected = node.staging.is_unsure && !sightings.has_lost_directory;
    if (sightings.found == 0 && was_searched && !is_expected) {
      mark_unshipped(tree, placement, node);
    } else if (sightings.found > 0 && sightings.has_lost_destination) {
      placement.forget_destination(node);
    } else {
      continue;
    }
    affected.push_back(id);
  }
  return affected;
}

}  // namespace canny
