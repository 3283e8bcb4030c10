#include "txn/ship/audit.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <map>

#include "txn/exec/retry.hpp"
#include "txn/publish/plan_progress.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny {
namespace {

struct StagedName {
  InodeId inode = no_inode;
  std::string name;
  bool is_moving = false;
  bool is_there = true;
  uint64_t size = 0;  // as found, and only if it is moving
};

// Names are copied for one directory at a time, since a transaction may hold millions.
struct StagingDirectory {
  std::vector<InodeId> inodes;
  std::vector<StagedName> suspects;  // the names that are missing, or belong to an undecided rename
  bool is_there = true;
};

using Directories = std::map<InodeId, StagingDirectory>;

// While a step on a directory is undecided, canny does not know under which name to look inside it.
bool has_known_path(const Inode& directory) {
  for (const Inode* at = &directory; !at->is_old(); at = at->staging.location.directory) {
    if (!at->staging.location || at->staging.pending_rename || at->staging.may_not_exist) return false;
  }
  return true;
}

// Either may be null.
std::array<const StagedLocation*, 2> places_of(const Inode& inode) {
  return {inode.staging.location ? &inode.staging.location : nullptr, inode.staging.pending_rename.get()};
}

Directories staging_directories(const ChangeTree& tree) {
  Directories directories;
  tree.for_each([&](const Inode& inode) {
    if (inode.schedule.is_busy) return;
    for (const StagedLocation* place : places_of(inode)) {
      if (place == nullptr) continue;
      std::vector<InodeId>& inodes = directories[place->directory->id].inodes;
      if (inodes.empty() || inodes.back() != inode.id) inodes.push_back(inode.id);
    }
    if (inode.is_old() && inode.dir && inode.dir->staged.needs_sync) directories.try_emplace(inode.id);
  });
  std::erase_if(directories, [&](const auto& each) { return !has_known_path(tree.get(each.first)); });
  return directories;
}

std::vector<StagedName> expected_names(ChangeTree& tree, InodeId directory,
                                       const std::vector<InodeId>& inodes) {
  const TreeLock lock = tree.lock();
  std::vector<StagedName> names;
  for (const InodeId id : inodes) {
    const Inode* inode = tree.find(id);
    if (inode == nullptr || inode->schedule.is_busy) continue;
    for (const StagedLocation* place : places_of(*inode)) {
      if (place != nullptr && place->directory->id == directory)
        names.push_back({id, place->name, inode->staging.pending_rename != nullptr});
    }
  }
  return names;
}

// Null if it is gone.
DirectoryRef open_if_there(TreeContext& context, InodeId id) {
  try {
    TreeLock lock = context.tree.lock();
    return context.opener.directory(lock, id);
  } catch (const IoError& error) {
    if (!is_gone(error) && error.code() != ENOTDIR && error.code() != ELOOP) throw;
    return nullptr;
  }
}

// Returns false if the directory itself is gone.
bool look_for_names(TreeContext& context, InodeId id, bool is_old, std::vector<StagedName>& names) {
  const DirectoryRef directory = open_if_there(context, id);
  std::optional<Attributes> attributes = Attributes{.links = 1};
  std::optional<std::vector<std::string>> listed;
  const bool is_there = directory && ignore_missing([&] {
                          // An old directory may be vast, and a new one holds only what was staged.
                          if (is_old) attributes = directory->at("").find(Freshness::fresh);
                          if (attributes && !names.empty())
                            listed = fresh_listing(*directory, *attributes, names.size());
                        }) &&
                        attributes && attributes->links > 0;
  for (StagedName& each : names) {
    each.is_there = is_there && listed && std::ranges::binary_search(*listed, each.name);
    if (is_there && !each.is_there)
      ignore_missing([&] { each.is_there = directory->at(each.name).exists(); });
    if (each.is_there && each.is_moving)
      ignore_missing([&] { each.size = directory->at(each.name).stat(Freshness::fresh).size; });
  }
  return is_there;
}

void look_at_all(TreeContext& context, TreeLock& lock, Directories& directories) {
  std::vector<std::pair<Directories::pointer, bool>> all;
  for (auto& each : directories) all.emplace_back(&each, context.tree.get(each.first).is_old());
  const TreeUnlock unlocked(lock);
  context.target.pool().for_each(all.size(), [&](size_t i) {
    const InodeId id = all[i].first->first;
    StagingDirectory& directory = all[i].first->second;
    std::vector<StagedName> names = expected_names(context.tree, id, directory.inodes);
    try {
      retry_transient(context.target.options(),
                      [&] { directory.is_there = look_for_names(context, id, all[i].second, names); });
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

std::map<InodeId, Sightings> sightings_of_suspects(const ChangeTree& tree, const Directories& directories) {
  std::map<InodeId, Sightings> suspects;
  for (const auto& [id, directory] : directories) {
    for (const StagedName& each : directory.suspects) {
      const Inode* inode = tree.find(each.inode);
      if (inode == nullptr) continue;
      const auto is_here = [&, in = id](const StagedLocation& place) {
        return place && place.directory->id == in && place.name == each.name;
      };
      const bool is_destination = inode->staging.pending_rename && is_here(*inode->staging.pending_rename);
      if (!is_destination && !is_here(inode->staging.location)) continue;
      Sightings& sightings = suspects[each.inode];
      ++sightings.looked_for;
      if (is_destination) sightings.destination = &each;
      sightings.found += each.is_there ? 1 : 0;
    }
  }
  return suspects;
}

void forget_staged_contents(Inode& inode) {
  if (inode.dir && inode.dir->sharding.shard_of != nullptr)
    std::exchange(inode.dir->sharding.shard_of, nullptr)->dir->sharding.shards.clear();
  if (inode.content) inode.content->forget_staged_file();
  if (inode.rare) inode.rare->open_staged.reset();
  inode.staging.is_stale = true;
  inode.staging.is_replacement = false;
}

void mark_unshipped(ChangeTree& tree, NameOperations& name_operations, Inode& inode) {
  forget_staged_contents(inode);
  if (inode.staging.pending_rename) name_operations.forget_destination(inode);
  name_operations.forget_place(inode);
  tree.recount(inode);
}

bool is_in_lost_directory(const StagedLocation* place, const Directories& directories) {
  if (place == nullptr) return false;
  const Inode& directory = *place->directory;
  if (!directory.is_old() && !directory.staging.location) return true;
  const auto searched = directories.find(directory.id);
  return searched != directories.end() && !searched->second.is_there;
}

// These need not be suspects, since nothing below an undecided rename is looked for.
std::vector<InodeId> inodes_in_lost_directories(const ChangeTree& tree, const Directories& directories) {
  std::vector<InodeId> inodes;
  const auto is_lost = [&](const StagedLocation* place) { return is_in_lost_directory(place, directories); };
  tree.for_each([&](const Inode& inode) {
    if (!inode.schedule.is_busy && std::ranges::any_of(places_of(inode), is_lost)) inodes.push_back(inode.id);
  });
  return inodes;
}

// A rename whose source is lost is taken to have happened unless it cannot have, and the next audit checks
// that.
void resolve_lost_source(ChangeTree& tree, NameOperations& name_operations, Inode& inode,
                         const std::map<InodeId, Sightings>& suspects) {
  const StagedName* at_destination =
      suspects.contains(inode.id) ? suspects.at(inode.id).destination : nullptr;
  const StagedLocation* destination = inode.staging.pending_rename.get();
  if (destination == nullptr || (at_destination != nullptr && !at_destination->is_there) ||
      is_staged_within(destination->directory, inode)) {
    mark_unshipped(tree, name_operations, inode);
    return;
  }
  if (!inode.dir) {
    // It may have been copied across a quota border. Unless it is seen whole, it is removed and ships again.
    inode.staging.is_stale = true;
    if (inode.rare) inode.rare->open_staged.reset();
    inode.staging.may_not_exist = at_destination == nullptr || at_destination->size < min_staged_size(inode);
    if (inode.staging.may_not_exist) forget_staged_contents(inode);
  }
  name_operations.assume_moved(inode);
  tree.recount(inode);
}

}  // namespace

std::vector<InodeId> audit_staged_entries(TreeContext& context, TreeLock& lock,
                                          NameOperations& name_operations) {
  ChangeTree& tree = context.tree;
  Directories directories = staging_directories(tree);
  // An open directory follows a rename, and the commit will go by names.
  context.opener.forget_all();
  look_at_all(context, lock, directories);

  std::vector<InodeId> affected;
  for (const auto& [id, directory] : directories) {
    Inode* inode = tree.find(id);
    if (directory.is_there || inode == nullptr || !inode->is_old() ||
        std::exchange(inode->dir->staged.is_directory_missing, true))
      continue;
    affected.push_back(id);
  }
  // Nothing is freed before all is marked, since a vanished directory's entries still point to it.
  std::deque<InodePin> pins;
  const std::map<InodeId, Sightings> suspects = sightings_of_suspects(tree, directories);
  for (const auto& [id, sightings] : suspects) pins.emplace_back(tree, tree.get(id));
  for (const auto& [id, sightings] : suspects) {
    Inode& inode = tree.get(id);
    const bool was_searched = sightings.looked_for == (inode.staging.pending_rename ? 2 : 1);
    // An entry whose creation failed is expected to be missing.
    if (sightings.found > 0 || !was_searched || inode.staging.may_not_exist) continue;
    mark_unshipped(tree, name_operations, inode);
    affected.push_back(id);
  }
  for (;;) {
    const std::vector<InodeId> ids = inodes_in_lost_directories(tree, directories);
    if (ids.empty()) return affected;
    for (const InodeId id : ids) pins.emplace_back(tree, tree.get(id));
    for (const InodeId id : ids) {
      Inode& inode = tree.get(id);
      if (is_in_lost_directory(inode.staging.pending_rename.get(), directories)) {
        name_operations.forget_destination(inode);
      } else {
        resolve_lost_source(tree, name_operations, inode, suspects);
      }
    }
    affected.insert(affected.end(), ids.begin(), ids.end());
  }
}

}  // namespace canny
