#include "txn/publish/target_stat_cache.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <utility>

#include "txn/base/error.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/uncached_reads.hpp"
#include "txn/storage/directory_cache.hpp"

namespace canny {

void TargetStatCache::request(const EntryLocation& location, Need need) {
  CachedEntry& cached_entry = directories_[location.directory].entries[location.name];
  if (need > cached_entry.need) cached_entry = {.need = need};
}

void TargetStatCache::fetch() {
  std::vector<std::pair<const EntryIndex, CachedDirectory>*> unknown;
  for (auto& each : directories_) {
    if (!each.second.is_fetched || (each.second.wants_listing && !each.second.listing))
      unknown.push_back(&each);
  }
  target_.pool().for_each(unknown.size(), [&](size_t i) {
    retry_transient(target_.options(), [&] { fetch_directory(unknown[i]->first, unknown[i]->second); });
  });

  const Clock::time_point listed_at = Clock::now();
  std::vector<std::pair<EntryIndex, std::pair<const std::string, CachedEntry>*>> to_stat;
  for (auto& [index, directory] : directories_) {
    for (auto& entry : directory.entries) {
      CachedEntry& cached_entry = entry.second;
      if (cached_entry.is_fetched) continue;
      cached_entry.is_fetched = true;
      if (!directory.attributes) continue;
      const auto& listing = directory.listing;
      cached_entry.exists = !listing || std::binary_search(listing->begin(), listing->end(), entry.first);
      if (cached_entry.exists && (!listing || cached_entry.need == Need::attributes))
        to_stat.emplace_back(index, &entry);
    }
  }
  target_.pool().for_each(to_stat.size(), [&](size_t i) {
    retry_transient(target_.options(), [&] {
      fetch_entry(to_stat[i].first, to_stat[i].second->first, to_stat[i].second->second, listed_at);
    });
  });
}

void TargetStatCache::fetch_entry(EntryIndex index, const std::string& name, CachedEntry& cached_entry,
                                  Clock::time_point listed_at) {
  const DirectoryRef directory = progress_.open(index);
  // The NFS client sends each forced stat to the server, and the one in fetch_directory() has made it drop
  // any stale name. The open in fresh_attributes() would learn nothing more there, for three more round
  // trips.
  const bool needs_open =
      cached_entry.need == Need::attributes && directory->file_system() != FileSystem::nfs;
  const auto found =
      needs_open ? fresh_attributes(*directory, name) : directory->at(name).find(Freshness::fresh);
  // If the listing has the name but the stat does not find it, the client has probably cached the failure of
  // an earlier lookup. ESTALE makes the caller retry until that cache has expired.
  const bool may_be_stale = !found && directories_.at(index).listing && since(listed_at) < max_cache_lifetime;
  if (may_be_stale) throw IoError(ESTALE, "look at", name);
  cached_entry.exists = found.has_value();
  if (found) cached_entry.attributes = std::make_unique<Attributes>(*found);
}

void TargetStatCache::fetch_directory(EntryIndex index, CachedDirectory& cached) {
  const DirectoryRef directory = progress_.find(index);
  // On NFS, this stat also makes the client revalidate the names that it has cached in the directory.
  cached.attributes = directory ? directory->metadata().find(Freshness::fresh) : std::nullopt;
  if (cached.attributes && cached.attributes->links == 0) cached.attributes.reset();
  if (cached.attributes && (cached.wants_listing || !cached.entries.empty())) {
    cached.listing = fresh_listing(*directory, *cached.attributes,
                                   cached.wants_listing ? SIZE_MAX : cached.entries.size());
  }
  cached.is_fetched = true;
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
