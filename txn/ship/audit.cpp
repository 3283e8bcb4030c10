#include "txn/ship/audit.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <map>

#include "txn/exec/retry.hpp"
#include "txn/publish/uncached_reads.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny {
namespace {

struct StagedName {
  InodeId inode = no_inode;
  std::string name;
  bool has_pending_rename = false;
  bool exists = true;
  uint64_t size = 0;  // This is filled in only if the entry has a pending rename.
};

// This holds ids and not names, because a transaction may have millions of entries. The names are copied for
// one directory at a time.
struct StagingDirectory {
  std::vector<InodeId> inodes;
  std::vector<StagedName> suspects;  // These names are missing, or belong to a pending rename.
  bool exists = true;
};

using Directories = std::map<InodeId, StagingDirectory>;

// While a create, rename or remove of a directory is unresolved, canny does not know the directory's path.
bool has_known_path(const Inode& directory) REQUIRES(tree_mutex) {
  for (const Inode* at = &directory; !at->is_old(); at = at->staging.location.directory) {
    if (!at->staging.location || at->staging.pending_rename || at->staging.may_not_exist) return false;
  }
  return true;
}

// Returns the staged copy's location and the destination of its pending rename. Either may be null.
std::array<const StagedLocation*, 2> possible_locations(const Inode& inode) REQUIRES(tree_mutex) {
  return {inode.staging.location ? &inode.staging.location : nullptr, inode.staging.pending_rename.get()};
}

Directories staging_directories(const ChangeTree& tree) REQUIRES(tree_mutex) {
  Directories directories;
  tree.inspect_touched([&](const Inode& inode) REQUIRES(tree_mutex) {
    if (inode.schedule.is_busy) return;
    for (const StagedLocation* location : possible_locations(inode)) {
      if (location == nullptr) continue;
      std::vector<InodeId>& inodes = directories[location->directory->id].inodes;
      if (inodes.empty() || inodes.back() != inode.id) inodes.push_back(inode.id);
    }
    if (inode.is_old() && inode.dir && inode.dir->staged.needs_sync) directories.try_emplace(inode.id);
  });
  std::erase_if(directories,
                [&](const auto& each) REQUIRES(tree_mutex) { return !has_known_path(tree.get(each.first)); });
  return directories;
}

std::vector<StagedName> expected_names(ChangeTree& tree, InodeId directory,
                                       const std::vector<InodeId>& inodes) {
  const TreeLock lock(tree);
  std::vector<StagedName> names;
  for (const InodeId id : inodes) {
    tree.inspect(id, [&](const Inode& inode) REQUIRES(tree_mutex) {
      if (inode.schedule.is_busy) return;
      for (const StagedLocation* location : possible_locations(inode)) {
        if (location != nullptr && location->directory->id == directory)
          names.push_back({id, location->name, inode.staging.pending_rename != nullptr});
      }
    });
  }
  return names;
}

// Returns null if the directory no longer exists.
DirectoryRef open_if_exists(TreeContext& context, InodeId id) {
  try {
    TreeLock lock(context.tree);
    return context.opener.directory(lock, id);
  } catch (const IoError& error) {
    if (!is_gone(error) && error.code() != ENOTDIR && error.code() != ELOOP) throw;
    return nullptr;
  }
}

// Finds out which of the names exist. Returns false if the directory itself no longer exists.
bool check_names(TreeContext& context, InodeId id, bool is_old, std::vector<StagedName>& names) {
  const DirectoryRef directory = open_if_exists(context, id);
  std::optional<Attributes> attributes = Attributes{.links = 1};
  std::optional<std::vector<std::string>> listed;
  const auto list = [&] {
    // An old directory may be too large to list, so its size is fetched. A new one holds only staged entries.
    if (is_old) attributes = directory->at("").find(Freshness::fresh);
    if (attributes && !names.empty()) listed = fresh_listing(*directory, *attributes, names.size());
  };
  const bool exists = directory && ignore_missing(list) && attributes && attributes->links > 0;
  for (StagedName& each : names) {
    each.exists = exists && listed && std::ranges::binary_search(*listed, each.name);
    if (exists && !each.exists) ignore_missing([&] { each.exists = directory->at(each.name).exists(); });
    if (each.exists && each.has_pending_rename)
      ignore_missing([&] { each.size = directory->at(each.name).stat(Freshness::fresh).size; });
  }
  return exists;
}

void check_directories(TreeContext& context, TreeLock& lock, Directories& directories) REQUIRES(tree_mutex) {
  std::vector<std::pair<Directories::pointer, bool>> all;
  for (auto& each : directories) all.emplace_back(&each, context.tree.get(each.first).is_old());
  const TreeUnlock unlocked(lock);
  context.target.pool().for_each(all.size(), [&](size_t i) {
    const InodeId id = all[i].first->first;
    StagingDirectory& directory = all[i].first->second;
    std::vector<StagedName> names = expected_names(context.tree, id, directory.inodes);
    try {
      retry_transient(context.target.options(),
                      [&] { directory.exists = check_names(context, id, all[i].second, names); });
    } catch (const IoError& error) {
      if (error.code() != EACCES) throw;
      // Another process has removed the permission to read the directory. The check before the commit reports
      // that.
      for (StagedName& each : names) each.exists = true;
    }
    std::ranges::copy_if(names, std::back_inserter(directory.suspects),
                         [](const StagedName& each) { return !each.exists || each.has_pending_rename; });
  });
}

// This says at how many of an inode's possible locations the audit searched, and at how many it found an
// entry.
struct SearchResult {
  int found_count = 0;
  int searched_count = 0;
  // This is null if the pending rename's destination was not searched.
  const StagedName* destination = nullptr;
};

std::map<InodeId, SearchResult> search_results(const ChangeTree& tree, const Directories& directories)
    REQUIRES(tree_mutex) {
  std::map<InodeId, SearchResult> suspects;
  for (const auto& [id, directory] : directories) {
    for (const StagedName& each : directory.suspects) {
      const Inode* inode = tree.find(each.inode);
      if (inode == nullptr) continue;
      const auto is_here = [&, in = id](const StagedLocation& location) {
        return location && location.directory->id == in && location.name == each.name;
      };
      const bool is_destination = inode->staging.pending_rename && is_here(*inode->staging.pending_rename);
      if (!is_destination && !is_here(inode->staging.location)) continue;
      SearchResult& result = suspects[each.inode];
      ++result.searched_count;
      if (is_destination) result.destination = &each;
      result.found_count += each.exists ? 1 : 0;
    }
  }
  return suspects;
}

void forget_staged_contents(Inode& inode) REQUIRES(tree_mutex) {
  if (inode.dir && inode.dir->sharding.shard_of != nullptr) {
    inode.dir->sharding.shard_of->dir->sharding.shards.clear();
    inode.dir->sharding.shard_of = nullptr;
  }
  if (inode.content) inode.content->forget_staged_file();
  if (inode.rare) inode.rare->open_staged.reset();
  inode.staging.is_stale = true;
  inode.staging.is_replacement = false;
}

void mark_unshipped(ChangeTree& tree, NameOperations& name_operations, Inode& inode) REQUIRES(tree_mutex) {
  forget_staged_contents(inode);
  if (inode.staging.pending_rename) name_operations.forget_pending_rename(inode);
  name_operations.forget_location(inode);
  tree.update_totals(inode);
}

bool is_in_lost_directory(const StagedLocation* location, const Directories& directories)
    REQUIRES(tree_mutex) {
  if (location == nullptr) return false;
  const Inode& directory = *location->directory;
  if (!directory.is_old() && !directory.staging.location) return true;
  const auto searched = directories.find(directory.id);
  return searched != directories.end() && !searched->second.exists;
}

// These inodes need not be suspects, because the audit does not search below a pending rename.
std::vector<InodeId> inodes_in_lost_directories(const ChangeTree& tree, const Directories& directories)
    REQUIRES(tree_mutex) {
  std::vector<InodeId> inodes;
  const auto is_lost = [&](const StagedLocation* location)
                           REQUIRES(tree_mutex) { return is_in_lost_directory(location, directories); };
  tree.inspect_touched([&](const Inode& inode) REQUIRES(tree_mutex) {
    if (!inode.schedule.is_busy && std::ranges::any_of(possible_locations(inode), is_lost))
      inodes.push_back(inode.id);
  });
  return inodes;
}

// The directory that held the inode's staged copy is lost. If a rename out of that directory was pending,
// assume that it happened, unless that is impossible. The next audit checks the assumption.
void resolve_lost_source(ChangeTree& tree, NameOperations& name_operations, Inode& inode,
                         const std::map<InodeId, SearchResult>& suspects) REQUIRES(tree_mutex) {
  const StagedName* at_destination =
      suspects.contains(inode.id) ? suspects.at(inode.id).destination : nullptr;
  const StagedLocation* destination = inode.staging.pending_rename.get();
  if (destination == nullptr || (at_destination != nullptr && !at_destination->exists) ||
      is_staged_within(destination->directory, inode)) {
    mark_unshipped(tree, name_operations, inode);
    return;
  }
  if (!inode.dir) {
    // The file may have been partly copied across a quota boundary. Unless the audit saw it at its full size,
    // the shipper removes it and ships it again.
    inode.staging.is_stale = true;
    if (inode.rare) inode.rare->open_staged.reset();
    inode.staging.may_not_exist = at_destination == nullptr || at_destination->size < min_staged_size(inode);
    if (inode.staging.may_not_exist) forget_staged_contents(inode);
  }
  name_operations.assume_renamed(inode);
  tree.update_totals(inode);
}

}  // namespace

std::vector<InodeId> audit_staged_entries(TreeContext& context, TreeLock& lock,
                                          NameOperations& name_operations) {
  ChangeTree& tree = context.tree;
  Directories directories = staging_directories(tree);
  // A cached directory descriptor would follow a rename by another process, but the commit uses names.
  context.opener.forget_all();
  check_directories(context, lock, directories);

  std::vector<InodeId> affected;
  for (const auto& [id, directory] : directories) {
    Inode* inode = tree.find(id);
    if (directory.exists || inode == nullptr || !inode->is_old()) continue;
    if (inode->dir->staged.is_directory_missing) continue;
    inode->dir->staged.is_directory_missing = true;
    affected.push_back(id);
  }
  // No inode may be freed before all are marked, because the entries of a vanished directory still point to
  // it.
  std::deque<InodePin> pins;
  const std::map<InodeId, SearchResult> suspects = search_results(tree, directories);
  for (const auto& [id, result] : suspects) pins.emplace_back(tree, tree.get(id));
  for (const auto& [id, result] : suspects) {
    Inode& inode = tree.get(id);
    const bool was_searched = result.searched_count == (inode.staging.pending_rename ? 2 : 1);
    // An entry whose create failed is expected to be missing.
    if (result.found_count > 0 || !was_searched || inode.staging.may_not_exist) continue;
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
        name_operations.forget_pending_rename(inode);
      } else {
        resolve_lost_source(tree, name_operations, inode, suspects);
      }
    }
    affected.insert(affected.end(), ids.begin(), ids.end());
  }
}

}  // namespace canny
