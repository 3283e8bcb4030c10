#include "txn/publish/target_stat_cache.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "txn/exec/retry.hpp"

namespace canny {

void TargetStatCache::ask(const EntryLocation& location, Need need) {
  Fact& fact = directories_[location.directory].entries[location.name];
  if (need > fact.need) fact = {.need = need};
}

void TargetStatCache::fetch() {
  std::vector<std::pair<const EntryIndex, DirectoryFacts>*> unknown;
  for (auto& each : directories_) {
    if (!each.second.is_known || (each.second.wants_listing && !each.second.listing))
      unknown.push_back(&each);
  }
  target_.pool().for_each(unknown.size(), [&](size_t i) {
    retry_transient(target_.options(), [&] { fetch_directory(unknown[i]->first, unknown[i]->second); });
  });

  const Clock::time_point listed_at = Clock::now();
  std::vector<std::pair<EntryIndex, std::pair<const std::string, Fact>*>> to_stat;
  for (auto& [index, directory] : directories_) {
    for (auto& entry : directory.entries) {
      Fact& fact = entry.second;
      if (std::exchange(fact.is_known, true) || !directory.attributes) continue;
      const auto& listing = directory.listing;
      fact.exists = !listing || std::binary_search(listing->begin(), listing->end(), entry.first);
      if (fact.exists && (!listing || fact.need == Need::attributes)) to_stat.emplace_back(index, &entry);
    }
  }
  target_.pool().for_each(to_stat.size(), [&](size_t i) {
    retry_transient(target_.options(), [&] {
      fetch_entry(to_stat[i].first, to_stat[i].second->first, to_stat[i].second->second, listed_at);
    });
  });
}

void TargetStatCache::fetch_entry(EntryIndex index, const std::string& name, Fact& fact,
                                  Clock::time_point listed_at) {
  const DirectoryRef directory = progress_.open(index);
  const auto found = fact.need == Need::attributes ? fresh_attributes(*directory, name)
                                                   : directory->at(name).find(Freshness::fresh);
  // The listing is the fresher of the two, so the client still remembers an earlier miss.
  const bool is_doubtful = !found && directories_.at(index).listing && since(listed_at) < max_cache_lifetime;
  if (is_doubtful) throw IoError(ESTALE, "look at", name);
  fact.exists = found.has_value();
  if (found) fact.attributes = std::make_unique<Attributes>(*found);
}

void TargetStatCache::fetch_directory(EntryIndex index, DirectoryFacts& stat_cache) {
  const DirectoryRef directory = progress_.find(index);
  // On NFS this also makes the client doubt the names that it has cached there.
  stat_cache.attributes = directory ? directory->metadata().find(Freshness::fresh) : std::nullopt;
  if (stat_cache.attributes && stat_cache.attributes->links == 0) stat_cache.attributes.reset();
  if (stat_cache.attributes && (stat_cache.wants_listing || !stat_cache.entries.empty())) {
    stat_cache.listing = fresh_listing(*directory, *stat_cache.attributes,
                                       stat_cache.wants_listing ? SIZE_MAX : stat_cache.entries.size());
  }
  stat_cache.is_known = true;
}

const Attributes* TargetStatCache::directory(EntryIndex index) const {
  const auto found = directories_.find(index);
  return found != directories_.end() && found->second.attributes ? &*found->second.attributes : nullptr;
}

const std::vector<std::string>* TargetStatCache::listing(EntryIndex directory) const {
  const auto& names = directories_.at(directory).listing;
  return names ? &*names : nullptr;
}

}  // namespace canny
