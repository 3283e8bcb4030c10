#include "txn/ship/audit.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <map>

#include "txn/commit/layout.hpp"
#include "txn/tree/staged_copy.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

struct StagedName {
  NodeId node = no_node;
  std::string name;
  bool is_moving = false;
  bool is_there = true;
  uint64_t size = 0;  // as found, and only if it is moving
};

// Names are copied for one directory at a time, since a transaction may hold millions.
struct StagingDirectory {
  std::vector<NodeId> nodes;
  std::vector<StagedName> suspects;  // the names that are missing, or belong to an undecided rename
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

// Either may be null.
std::array<const StagedPlace*, 2> places_of(const Node& node) {
  return {node.staging.place ? &node.staging.place : nullptr, node.staging.destination.get()};
}

Directories staging_directories(const ChangeTree& tree) {
  Directories directories;
  tree.for_each([&](const Node& node) {
    if (node.staging.is_busy) return;
    for (const StagedPlace* place : places_of(node)) {
      if (place == nullptr) continue;
      std::vector<NodeId>& nodes = directories[place->directory->id].nodes;
      if (nodes.empty() || nodes.back() != node.id) nodes.push_back(node.id);
    }
    if (node.is_old() && node.folder && node.folder->needs_sync) directories.try_emplace(node.id);
  });
  std::erase_if(directories, [&](const auto& each) { return !has_known_path(tree.get(each.first)); });
  return directories;
}

std::vector<StagedName> expected_names(ChangeTree& tree, NodeId directory, const std::vector<NodeId>& nodes) {
  const TreeLock lock = tree.lock();
  std::vector<StagedName> names;
  for (const NodeId id : nodes) {
    const Node* node = tree.find(id);
    if (node == nullptr || node->staging.is_busy) continue;
    for (const StagedPlace* place : places_of(*node)) {
      if (place != nullptr && place->directory->id == directory)
        names.push_back({id, place->name, node->staging.destination != nullptr});
    }
  }
  return names;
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
    if (each.is_there && each.is_moving)
      unless_gone([&] { each.size = directory->at(each.name).stat(Freshness::fresh).size; });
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
    std::vector<StagedName> names = expected_names(model.tree, id, directory.nodes);
    try {
      persist(model.site.target(),
              [&] { directory.is_there = look_for_names(model, id, all[i].second, names); });
    } catch (const IoError& error) {
      if (error.code() != EACCES) throw;
      // Somebody has closed it, which the check reports.
      for (StagedName& each : names) each.is_there = true;
    }
    std::ranges::copy_if(names, std::back_inserter(directory.suspects),
                         [](const StagedName& each) { return !each.is_there || each.is_moving; });
  });
}

// Where a node was seen: 0, 1 or both of its place and its destination.
struct Sightings {
  int found = 0;
  int looked_for = 0;
  const StagedName* destination = nullptr;  // null if it was not looked for there
};

std::map<NodeId, Sightings> sightings_of_suspects(const ChangeTree& tree, const Directories& directories) {
  std::map<NodeId, Sightings> suspects;
  for (const auto& [id, directory] : directories) {
    for (const StagedName& each : directory.suspects) {
      const Node* node = tree.find(each.node);
      if (node == nullptr) continue;
      const auto is_here = [&, in = id](const StagedPlace& place) {
        return place && place.directory->id == in && place.name == each.name;
      };
      const bool is_destination = node->staging.destination && is_here(*node->staging.destination);
      if (!is_destination && !is_here(node->staging.place)) continue;
      Sightings& sightings = suspects[each.node];
      ++sightings.looked_for;
      if (is_destination) sightings.destination = &each;
      sightings.found += each.is_there ? 1 : 0;
    }
  }
  return suspects;
}

void forget_staged_contents(Node& node) {
  if (node.folder && node.folder->pen_of != nullptr)
    std::exchange(node.folder->pen_of, nullptr)->folder->pens.clear();
  if (node.content) node.content->forget_staged_file();
  if (node.extras) node.extras->staged.reset();
  node.staging.is_stale = true;
  node.staging.is_replacement = false;
}

void mark_unshipped(ChangeTree& tree, Placement& placement, Node& node) {
  forget_staged_contents(node);
  if (node.staging.destination) placement.forget_destination(node);
  placement.forget_place(node);
  tree.recount(node);
}

bool is_in_lost_directory(const StagedPlace* place, const Directories& directories) {
  if (place == nullptr) return false;
  const Node& directory = *place->directory;
  if (!directory.is_old() && !directory.staging.place) return true;
  const auto searched = directories.find(directory.id);
  return searched != directories.end() && !searched->second.is_there;
}

// These need not be suspects, since nothing below an undecided rename is looked for.
std::vector<NodeId> nodes_in_lost_directories(const ChangeTree& tree, const Directories& directories) {
  std::vector<NodeId> nodes;
  const auto is_lost = [&](const StagedPlace* place) { return is_in_lost_directory(place, directories); };
  tree.for_each([&](const Node& node) {
    if (!node.staging.is_busy && std::ranges::any_of(places_of(node), is_lost)) nodes.push_back(node.id);
  });
  return nodes;
}

// A rename whose source is lost is taken to have happened unless it cannot have, and the next audit checks
// that.
void resolve_lost_source(ChangeTree& tree, Placement& placement, Node& node,
                         const std::map<NodeId, Sightings>& suspects) {
  const StagedName* at_destination = suspects.contains(node.id) ? suspects.at(node.id).destination : nullptr;
  const StagedPlace* destination = node.staging.destination.get();
  if (destination == nullptr || (at_destination != nullptr && !at_destination->is_there) ||
      is_staged_within(destination->directory, node)) {
    mark_unshipped(tree, placement, node);
    return;
  }
  if (!node.folder) {
    // It may have been copied across a quota border. Unless it is seen whole, it is removed and ships again.
    node.staging.is_stale = true;
    if (node.extras) node.extras->staged.reset();
    node.staging.is_unsure = at_destination == nullptr || at_destination->size < least_staged_size(node);
    if (node.staging.is_unsure) forget_staged_contents(node);
  }
  placement.assume_moved(node);
  tree.recount(node);
}

}  // namespace

std::vector<NodeId> audit_staged_entries(Model& model, TreeLock& lock, Placement& placement) {
  ChangeTree& tree = model.tree;
  Directories directories = staging_directories(tree);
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
    // An entry whose creation failed is expected to be missing.
    if (sightings.found > 0 || !was_searched || node.staging.is_unsure) continue;
    mark_unshipped(tree, placement, node);
    affected.push_back(id);
  }
  for (;;) {
    const std::vector<NodeId> ids = nodes_in_lost_directories(tree, directories);
    if (ids.empty()) return affected;
    for (const NodeId id : ids) pins.emplace_back(tree, tree.get(id));
    for (const NodeId id : ids) {
      Node& node = tree.get(id);
      if (is_in_lost_directory(node.staging.destination.get(), directories)) {
        placement.forget_destination(node);
      } else {
        resolve_lost_source(tree, placement, node, suspects);
      }
    }
    affected.insert(affected.end(), ids.begin(), ids.end());
  }
}

}  // namespace canny
