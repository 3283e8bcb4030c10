#include "txn/publish/plan_progress.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <mutex>
#include <numeric>
#include <set>
#include <thread>

#include "txn/base/error.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

bool has_step(const Entry& entry) { return entry.arrives() || entry.departs(); }

}  // namespace

// A client may answer even a forced stat from its own cache, as GlusterFS's does for a second. An open and a
// sync go to the server, and fail if the name now means another file.
std::optional<Attributes> fresh_attributes(const Directory& directory, const std::string& name) {
  const std::optional<Attributes> found = directory.at(name).find(Freshness::fresh);
  if (!found || !found->is_file()) return found;
  try {
    const File file = directory.open_file(name, O_RDONLY);
    file.sync();
    return file.metadata().stat(Freshness::fresh);
  } catch (const IoError& error) {
    if (error.code() == ENOENT) throw IoError(ESTALE, "look at", name);
    if (is_transient(error)) throw;
    return found;
  }
}

std::optional<std::vector<std::string>> fresh_listing(const Directory& directory, const Attributes& fresh,
                                                      size_t wanted) {
  if (wanted < SIZE_MAX && fresh.size > 64 * kib + wanted * 2 * kib) return std::nullopt;
  std::vector<std::string> names;
  try {
    for (DirectoryItem& item : directory.list()) names.push_back(std::move(item.name));
  } catch (const IoError& error) {
    if (error.code() != EACCES) throw;
    return std::nullopt;
  }
  std::sort(names.begin(), names.end());
  return names;
}

PlanProgress::Position PlanProgress::position(EntryIndex index) const {
  if (index < positions_.size() && positions_[index]) return *positions_[index];
  const Entry& entry = plan_.entries[index];
  return entry.from.name.empty() && entry.action != Action::link ? Position::slot : Position::from;
}

const EntryLocation& PlanProgress::location(EntryIndex index) const {
  const Entry& entry = plan_.entries[index];
  const Position at = position(index);
  return at == Position::from ? entry.from : at == Position::to ? entry.to : entry.slot;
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

void PlanProgress::survey(State state) {
  positions_.assign(plan_.entries.size(), std::nullopt);
  const bool is_detaching = state == State::detaching || state == State::undetaching;
  const Position without_slot = is_detaching ? Position::from : Position::to;
  std::vector<EntryIndex> files;
  for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
    const Entry& entry = plan_.entries[index];
    if (!has_step(entry) || (is_detaching && entry.action == Action::add)) continue;
    if (!is_detaching && (!entry.arrives() || state == State::done)) {
      place(index, entry.arrives() ? Position::to : Position::slot);
    } else if (!entry.is_directory()) {
      files.push_back(index);
      place(index, Position::slot);
    }
  }
  if (state == State::done) return;
  survey_directories(without_slot);
  for (const EntryIndex index : missing_at(&Entry::slot, files)) place(index, without_slot);
  forget_vacated_names();
  if (!is_detaching) find_lost_arrivals();
  if (state == State::unattaching) find_lost_departures();
}

std::vector<EntryIndex> PlanProgress::missing_at(EntryLocation Entry::*location,
                                                 const std::vector<EntryIndex>& entries) {
  std::map<EntryIndex, std::vector<EntryIndex>> by_directory;
  for (const EntryIndex index : entries)
    by_directory[(plan_.entries[index].*location).directory].push_back(index);
  std::vector<std::pair<EntryIndex, std::vector<EntryIndex>>> groups(by_directory.begin(),
                                                                     by_directory.end());
  target_.pool().for_each(groups.size(), [&](size_t group) {
    std::vector<EntryIndex>& stored_fields = groups[group].second;
    const DirectoryRef directory = find(groups[group].first);
    const auto names = directory ? fresh_listing(*directory, directory->metadata().stat(Freshness::fresh),
                                                 stored_fields.size())
                                 : std::vector<std::string>{};
    std::erase_if(stored_fields, [&](EntryIndex index) {
      const std::string& name = (plan_.entries[index].*location).name;
      return names ? std::ranges::binary_search(*names, name) : directory->at(name).exists();
    });
  });
  std::vector<EntryIndex> missing;
  for (const auto& group : groups) missing.insert(missing.end(), group.second.begin(), group.second.end());
  return missing;
}

EntryIndex PlanProgress::displaced_by(EntryIndex arrival) {
  std::call_once(departures_indexed_, [&] {
    for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
      if (plan_.entries[index].departs()) departures_[plan_.entries[index].from] = index;
    }
  });
  const auto found = departures_.find(plan_.entries[arrival].to);
  return found == departures_.end() ? 0 : found->second;
}

bool PlanProgress::holds_sample_names(const Entry& directory) {
  if (!directory.details || directory.details->sample_names.empty()) return true;
  const DirectoryRef parent = find(directory.to.directory);
  const std::optional<Directory> found = parent ? parent->find_directory(directory.to.name) : std::nullopt;
  if (!found) return false;
  const auto names = fresh_listing(*found, {}, SIZE_MAX);
  return !names || std::ranges::any_of(directory.details->sample_names, [&](const std::string& name) {
    return std::ranges::binary_search(*names, name);
  });
}

// A plan of release 0.1.0 has no `checked`, and after --on-conflict=mine it has no `seen` either.
std::optional<uint64_t> PlanProgress::inode_of_replaced(const Entry& old) {
  if (old.details && old.details->checked) return old.details->checked->inode_number;
  if (old.details && old.details->seen) return old.details->seen->inode_number;
  const DirectoryRef parent = find(old.slot.directory);
  const std::optional<Attributes> link = parent ? parent->at(old.slot.name).find() : std::nullopt;
  return link ? std::optional(link->inode_number) : std::nullopt;
}

// A replaced file keeps its name until the new one takes it, so there the name alone proves nothing.
bool PlanProgress::has_arrived(EntryIndex arrival) {
  if (plan_.entries[arrival].is_directory()) return holds_sample_names(plan_.entries[arrival]);
  const Entry& old = plan_.entries[displaced_by(arrival)];
  if (old.action != Action::replace) return true;
  const std::optional<uint64_t> old_inode = inode_of_replaced(old);
  const auto is_old = [&](const std::optional<Attributes>& found) {
    return found && found->inode_number == old_inode;
  };
  const DirectoryRef parent = open(old.from.directory);
  return !is_old(parent->at(old.from.name).find(Freshness::fresh)) ||
         !is_old(fresh_attributes(*parent, old.from.name));
}

void PlanProgress::find_lost_arrivals() {
  std::vector<EntryIndex> arrived;
  for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
    if (plan_.entries[index].arrives() && position(index) == Position::to) arrived.push_back(index);
  }
  std::vector<EntryIndex> lost = missing_at(&Entry::to, arrived);
  for (const EntryIndex index : lost) place(index, Position::lost);
  target_.pool().for_each(arrived.size(), [&](size_t i) {
    if (position(arrived[i]) == Position::to && !has_arrived(arrived[i])) place(arrived[i], Position::lost);
  });
  // The survey took a lost directory for one that had arrived, and so the directories above its new place
  // too.
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (const EntryIndex index : lost) {
      const EntryLocation& slot = plan_.entries[index].slot;
      const DirectoryRef parent = position(index) == Position::lost ? find(slot.directory) : nullptr;
      if (!parent || !parent->at(slot.name).exists()) continue;
      place(index, Position::slot);
      has_changed = true;
    }
  }
}

void PlanProgress::find_lost_departures() {
  std::vector<EntryIndex> departed;
  for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
    if (plan_.entries[index].departs() && !plan_.entries[index].arrives()) departed.push_back(index);
  }
  for (const EntryIndex index : missing_at(&Entry::slot, departed)) place(index, Position::lost);
}

std::vector<Problem> PlanProgress::losses(const std::function<bool(const Entry&)>& is_wanted,
                                          const std::string& reason) const {
  std::vector<Problem> problems;
  for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
    if (position(index) == Position::lost && is_wanted(plan_.entries[index]))
      problems.push_back({plan_.path_of(index), reason});
  }
  return problems;
}

// Renaming an entry to a name that this client still takes for the same inode succeeds, and does nothing.
// GlusterFS believes in a name that another client has vacated for as long as the inode is looked at under
// any name. So such names are left in peace for a while, and then asked for before anything else is.
void PlanProgress::forget_vacated_names() {
  const Duration lifetime = target_.root().cache_lifetime();
  if (lifetime == Duration{}) return;
  std::map<EntryIndex, std::set<std::string>> names;  // by directory
  for (const Entry& entry : plan_.entries) {
    if (has_step(entry)) names[entry.slot.directory].insert(entry.slot.name);
    if (entry.departs()) names[entry.from.directory].insert(entry.from.name);
    if (entry.arrives()) names[entry.to.directory].insert(entry.to.name);
  }
  std::vector<std::pair<DirectoryRef, std::string>> ghosts;
  std::mutex mutex;
  const std::vector groups(names.begin(), names.end());
  target_.pool().for_each(groups.size(), [&](size_t group) {
    const DirectoryRef directory = find(groups[group].first);
    const auto listed = directory ? fresh_listing(*directory, {}, SIZE_MAX) : std::nullopt;
    for (const std::string& name : groups[group].second) {
      if (!listed || std::ranges::binary_search(*listed, name) || !directory->at(name).find()) continue;
      const std::lock_guard lock(mutex);
      ghosts.emplace_back(directory, name);
    }
  });
  if (ghosts.empty()) return;
  std::this_thread::sleep_for(lifetime);
  for (const auto& [directory, name] : ghosts) {
    if (directory->at(name).find()) throw IoError(ESTALE, "look at", name);
  }
}

// A slot is looked for in its directory, which may have moved itself, so this goes from the old top down. A
// directory is attached only after all moved ones above its new place, which tells where those are.
void PlanProgress::survey_directories(Position without_slot) {
  std::vector<bool> is_known(plan_.entries.size());
  const auto is_open_question = [&](EntryIndex index) {
    const Entry& entry = plan_.entries[index];
    return entry.is_directory() && !is_known[index] &&
           (without_slot == Position::to ? entry.arrives() : entry.departs());
  };
  const auto look = [&](EntryIndex index) {
    const EntryLocation& slot = plan_.entries[index].slot;
    const DirectoryRef parent = find(slot.directory);
    is_known[index] = true;
    place(index, parent && parent->at(slot.name).exists() ? Position::slot : without_slot);
  };
  const auto settle_new_ancestors = [&](EntryIndex index) {
    std::vector<EntryIndex> above;
    for (; index != 0; index = plan_.entries[index].home().directory) above.push_back(index);
    for (; !above.empty(); above.pop_back()) {
      if (!is_open_question(above.back())) continue;
      is_known[above.back()] = true;
      plan_.entries[above.back()].action == Action::move ? place(above.back(), Position::to)
                                                         : look(above.back());
    }
  };

  const std::vector<uint32_t> depth = plan_.depths(&Entry::start, [](const Entry&) { return true; });
  std::vector<EntryIndex> order(plan_.entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](EntryIndex a, EntryIndex b) { return depth[a] < depth[b]; });
  for (const EntryIndex index : order) {
    if (!is_open_question(index)) continue;
    look(index);
    if (position(index) == Position::to && plan_.entries[index].action == Action::move)
      settle_new_ancestors(index);
  }
}

}  // namespace canny
