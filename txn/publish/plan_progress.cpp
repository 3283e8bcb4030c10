#include "txn/publish/plan_progress.hpp"

#include <algorithm>
#include <cerrno>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "txn/base/attributes.hpp"
#include "txn/base/error.hpp"
#include "txn/base/mutex.hpp"
#include "txn/exec/retry.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

bool is_renamed(const PlanEntry& entry) { return entry.gets_new_name() || entry.leaves_old_name(); }

}  // namespace

PlanProgress::Position PlanProgress::position(EntryIndex index) const {
  if (index < positions_.size() && positions_[index]) return *positions_[index];
  const PlanEntry& entry = plan_.entries[index];
  return entry.from.name.empty() && entry.action != PlanAction::link ? Position::slot : Position::from;
}

const EntryLocation& PlanProgress::location(EntryIndex index) const {
  const PlanEntry& entry = plan_.entries[index];
  const Position at = position(index);
  if (at == Position::from) return entry.from;
  return at == Position::to ? entry.to : entry.slot;
}

DirectoryRef PlanProgress::find(EntryIndex directory) {
  size_t hops = 0;
  const auto parent_of = [&](uint64_t index) {
    if (++hops > plan_.entries.size()) throw IoError(ELOOP, "find", plan_.path_of(directory));
    return location(static_cast<EntryIndex>(index)).directory;
  };
  return cache_.open(directory, parent_of, [&](const Directory& parent, uint64_t index) {
    return parent.find_directory(location(static_cast<EntryIndex>(index)).name);
  });
}

DirectoryRef PlanProgress::open(EntryIndex directory) {
  DirectoryRef found = find(directory);
  if (!found) throw IoError(ENOENT, "open", plan_.path_of(directory));
  return found;
}

void PlanProgress::probe(ManifestState state) {
  positions_.assign(plan_.entries.size(), std::nullopt);
  // While detaching, an entry without a slot has not left its old name. While attaching, it has reached its
  // new name.
  const bool is_detaching = state == ManifestState::detaching || state == ManifestState::undetaching;
  const Position without_slot = is_detaching ? Position::from : Position::to;
  std::vector<EntryIndex> files;
  for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
    const PlanEntry& entry = plan_.entries[index];
    if (!is_renamed(entry) || (is_detaching && entry.action == PlanAction::add)) continue;
    if (!is_detaching && (!entry.gets_new_name() || state == ManifestState::done)) {
      set_position(index, entry.gets_new_name() ? Position::to : Position::slot);
    } else if (!entry.is_directory()) {
      files.push_back(index);
      set_position(index, Position::slot);
    }
  }
  if (state == ManifestState::done) return;
  probe_directories(without_slot);
  for (const EntryIndex index : missing_at(&PlanEntry::slot, files)) set_position(index, without_slot);
  expire_stale_names();
  if (!is_detaching) find_lost_new_versions();
  if (state == ManifestState::unattaching) find_lost_old_versions();
}

std::vector<EntryIndex> PlanProgress::missing_at(EntryLocation PlanEntry::*location,
                                                 const std::vector<EntryIndex>& entries) {
  std::map<EntryIndex, std::vector<EntryIndex>> by_directory;
  for (const EntryIndex index : entries)
    by_directory[(plan_.entries[index].*location).directory].push_back(index);
  std::vector<std::pair<EntryIndex, std::vector<EntryIndex>>> groups(by_directory.begin(),
                                                                     by_directory.end());
  target_.pool().for_each(groups.size(), [&](size_t group) {
    std::vector<EntryIndex>& in_directory = groups[group].second;
    const DirectoryRef directory = find(groups[group].first);
    const auto names = directory ? fresh_listing(*directory, directory->metadata().stat(Freshness::fresh),
                                                 in_directory.size())
                                 : std::vector<std::string>{};
    std::erase_if(in_directory, [&](EntryIndex index) {
      const std::string& name = (plan_.entries[index].*location).name;
      return names ? std::ranges::binary_search(*names, name) : directory->at(name).exists();
    });
  });
  std::vector<EntryIndex> missing;
  for (const auto& group : groups) missing.insert(missing.end(), group.second.begin(), group.second.end());
  return missing;
}

EntryIndex PlanProgress::displaced_by(EntryIndex index) {
  std::call_once(old_names_indexed_, [&] {
    for (EntryIndex old = 0; old < plan_.entries.size(); ++old) {
      if (plan_.entries[old].leaves_old_name()) by_old_name_[plan_.entries[old].from] = old;
    }
  });
  const auto found = by_old_name_.find(plan_.entries[index].to);
  return found == by_old_name_.end() ? 0 : found->second;
}

bool PlanProgress::holds_sample_names(const PlanEntry& directory) {
  if (!directory.details || directory.details->sample_names.empty()) return true;
  const DirectoryRef parent = find(directory.to.directory);
  const std::optional<Directory> found = parent ? parent->find_directory(directory.to.name) : std::nullopt;
  if (!found) return false;
  const auto names = fresh_listing(*found, {}, SIZE_MAX);
  return !names || std::ranges::any_of(directory.details->sample_names, [&](const std::string& name) {
    return std::ranges::binary_search(*names, name);
  });
}

// A plan of release 0.1.0 has no `checked_times`, and after --on-conflict=mine it has no `expected`
// attributes either. The hard link in the slot then gives the inode number.
std::optional<uint64_t> PlanProgress::inode_number_of_replaced(const PlanEntry& old) {
  if (old.details && old.details->checked_times) return old.details->checked_times->inode_number;
  if (old.details && old.details->expected) return old.details->expected->inode_number;
  const DirectoryRef parent = find(old.slot.directory);
  const std::optional<Attributes> link = parent ? parent->at(old.slot.name).find() : std::nullopt;
  return link ? std::optional(link->inode_number) : std::nullopt;
}

// A replaced file keeps its name until the new file takes it. So in that case, the existence of the name
// proves nothing, and the inode number decides.
bool PlanProgress::is_attached(EntryIndex index) {
  if (plan_.entries[index].is_directory()) return holds_sample_names(plan_.entries[index]);
  const PlanEntry& old = plan_.entries[displaced_by(index)];
  if (old.action != PlanAction::replace) return true;
  const std::optional<uint64_t> old_inode_number = inode_number_of_replaced(old);
  const auto is_old = [&](const std::optional<Attributes>& found) {
    return found && found->inode_number == old_inode_number;
  };
  const DirectoryRef parent = open(old.from.directory);
  return !is_old(parent->at(old.from.name).find(Freshness::fresh)) ||
         !is_old(fresh_attributes(*parent, old.from.name));
}

void PlanProgress::find_lost_new_versions() {
  std::vector<EntryIndex> attached;
  for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
    if (plan_.entries[index].gets_new_name() && position(index) == Position::to) attached.push_back(index);
  }
  std::vector<EntryIndex> lost = missing_at(&PlanEntry::to, attached);
  for (const EntryIndex index : lost) set_position(index, Position::lost);
  target_.pool().for_each(attached.size(), [&](size_t i) {
    if (position(attached[i]) == Position::to && !is_attached(attached[i]))
      set_position(attached[i], Position::lost);
  });
  // probe_directories() assumed that a lost directory was attached, and so that the moved directories above
  // its new location were attached too. Those may in fact still be in their slots.
  bool has_changed = true;
  while (has_changed) {
    has_changed = false;
    for (const EntryIndex index : lost) {
      const EntryLocation& slot = plan_.entries[index].slot;
      const DirectoryRef parent = position(index) == Position::lost ? find(slot.directory) : nullptr;
      if (!parent || !parent->at(slot.name).exists()) continue;
      set_position(index, Position::slot);
      has_changed = true;
    }
  }
}

void PlanProgress::find_lost_old_versions() {
  std::vector<EntryIndex> detached;
  for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
    if (plan_.entries[index].leaves_old_name() && !plan_.entries[index].gets_new_name())
      detached.push_back(index);
  }
  for (const EntryIndex index : missing_at(&PlanEntry::slot, detached)) set_position(index, Position::lost);
}

std::vector<Problem> PlanProgress::lost_entries(const std::function<bool(const PlanEntry&)>& is_wanted,
                                                const std::string& reason) const {
  std::vector<Problem> problems;
  for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
    if (position(index) == Position::lost && is_wanted(plan_.entries[index]))
      problems.push_back({plan_.path_of(index), reason});
  }
  return problems;
}

// A rename succeeds but does nothing if this client believes that both names refer to the same inode.
// GlusterFS keeps a name in its cache after another client has renamed it, for as long as the inode is
// accessed under any name. So this finds such stale names, makes no call until the cache has expired, and
// then looks them up before anything else.
void PlanProgress::expire_stale_names() {
  const Duration lifetime = target_.root().cache_lifetime();
  if (lifetime == Duration{}) return;
  std::map<EntryIndex, std::set<std::string>> names;  // The key is the directory.
  for (const PlanEntry& entry : plan_.entries) {
    if (is_renamed(entry)) names[entry.slot.directory].insert(entry.slot.name);
    if (entry.leaves_old_name()) names[entry.from.directory].insert(entry.from.name);
    if (entry.gets_new_name()) names[entry.to.directory].insert(entry.to.name);
  }
  std::vector<std::pair<DirectoryRef, std::string>> stale_names;
  Mutex mutex;
  const std::vector groups(names.begin(), names.end());
  target_.pool().for_each(groups.size(), [&](size_t group) {
    const DirectoryRef directory = find(groups[group].first);
    const auto listed = directory ? fresh_listing(*directory, {}, SIZE_MAX) : std::nullopt;
    for (const std::string& name : groups[group].second) {
      if (!listed || std::ranges::binary_search(*listed, name) || !directory->at(name).find()) continue;
      const MutexLock lock(mutex);
      stale_names.emplace_back(directory, name);
    }
  });
  if (stale_names.empty()) return;
  std::this_thread::sleep_for(lifetime);
  for (const auto& [directory, name] : stale_names) {
    if (directory->at(name).find()) throw IoError(ESTALE, "look at", name);
  }
}

// Finds the position of each directory that the phase renames. A slot's parent may itself have moved, so this
// goes from the top of the old tree downwards. A directory is attached only after all moved directories above
// its new location. So an attached directory also proves where those are.
void PlanProgress::probe_directories(Position without_slot) {
  std::vector<bool> is_known(plan_.entries.size());
  const auto is_undecided = [&](EntryIndex index) {
    const PlanEntry& entry = plan_.entries[index];
    return entry.is_directory() && !is_known[index] &&
           (without_slot == Position::to ? entry.gets_new_name() : entry.leaves_old_name());
  };
  const auto probe_slot = [&](EntryIndex index) {
    const EntryLocation& slot = plan_.entries[index].slot;
    const DirectoryRef parent = find(slot.directory);
    is_known[index] = true;
    set_position(index, parent && parent->at(slot.name).exists() ? Position::slot : without_slot);
  };
  const auto infer_new_ancestors = [&](EntryIndex index) {
    std::vector<EntryIndex> above;
    for (; index != 0; index = plan_.entries[index].final_location().directory) above.push_back(index);
    for (; !above.empty(); above.pop_back()) {
      if (!is_undecided(above.back())) continue;
      is_known[above.back()] = true;
      if (plan_.entries[above.back()].action == PlanAction::move) {
        set_position(above.back(), Position::to);
      } else {
        probe_slot(above.back());
      }
    }
  };

  for (const EntryIndex index : plan_.top_down(&PlanEntry::initial_location)) {
    if (!is_undecided(index)) continue;
    probe_slot(index);
    if (position(index) == Position::to && plan_.entries[index].action == PlanAction::move)
      infer_new_ancestors(index);
  }
}

}  // namespace canny
