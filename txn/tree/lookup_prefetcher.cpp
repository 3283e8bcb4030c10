#include "txn/tree/lookup_prefetcher.hpp"

#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"

namespace canny {

size_t cost_of_listing(const Attributes& directory) {
  return 2 + directory.size / tuning::listing_bytes_per_round_trip;
}

void LookupPrefetcher::note_lookup(Inode& directory, Duration took) {
  if (took > tuning::cached_lookup_time) ++directory.dir->prefetch.slow_lookups;
}

void LookupPrefetcher::prepare_lookup(TreeLock& lock, Inode& directory, const DirectoryRef& opened) {
  DirectoryState& dir = *directory.dir;
  budget_ += tuning::prefetch_calls_per_lookup;
  // On NFS, a listing also fetches the attributes of each entry. So list the directory once the slow lookups
  // have cost as much as a listing.
  if (dir.prefetch.slow_lookups >= cost_of_listing(*directory.original.attributes)) {
    dir.prefetch.slow_lookups = 0;
    is_needed_ = true;
    tasks_.submit([this, opened, items = list(lock, *opened)](TreeLock& held)
                      REQUIRES(tree_mutex) { stat_entries(held, *opened, items); });
  }
  const bool is_leaf = directory.original.attributes->links == 2;
  if (is_needed_ && !is_leaf && !dir.prefetch.has_prefetched_subdirectories) {
    dir.prefetch.has_prefetched_subdirectories = true;
    tasks_.submit([this, opened](TreeLock& held) REQUIRES(tree_mutex) {
      prefetch_subdirectories(opened, list(held, *opened), tuning::prefetch_depth);
    });
  }
}

bool LookupPrefetcher::try_to_spend(size_t calls) {
  if (calls > budget_) return false;
  budget_ -= calls;
  return true;
}

std::vector<DirectoryItem> LookupPrefetcher::list(TreeLock& lock, const Directory& directory) {
  try {
    const Attributes attributes = without_lock(lock, [&] { return directory.metadata().stat(); });
    if (!try_to_spend(cost_of_listing(attributes))) return {};
    const TreeUnlock unlocked(lock);
    std::vector<DirectoryItem> items = directory.list();
    std::erase_if(items, [](const DirectoryItem& item) { return is_hidden_name(item.name); });
    return items;
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    return {};
  }
}

// Lustre and GPFS prefetch attributes for a program that calls stat on the entries in the order of the
// listing.
void LookupPrefetcher::stat_entries(TreeLock& lock, const Directory& directory,
                                    const std::vector<DirectoryItem>& items) {
  for (const DirectoryItem& item : items) {
    if (tasks_.is_cancelled() || !try_to_spend(1)) return;
    const TreeUnlock unlocked(lock);
    static_cast<void>(directory.at(item.name).find());
  }
}

void LookupPrefetcher::prefetch_subdirectories(const DirectoryRef& directory,
                                               const std::vector<DirectoryItem>& items, unsigned depth) {
  for (const DirectoryItem& item : items) {
    if (item.type != S_IFDIR) continue;
    tasks_.submit([this, directory, path = item.name, depth](TreeLock& lock) REQUIRES(tree_mutex) {
      if (!try_to_spend(1)) return;
      const std::optional<Directory> below =
          without_lock(lock, [&] { return directory->find_directory(path); });
      if (!below) return;
      const std::vector<DirectoryItem> listed = list(lock, *below);
      if (depth > 1) {
        // The next level is opened by its path from `directory`, so that waiting tasks keep no more files
        // open.
        std::vector<DirectoryItem> next = listed;
        for (DirectoryItem& each : next) each.name.insert(0, path + "/");
        prefetch_subdirectories(directory, next, depth - 1);
      }
      stat_entries(lock, *below, listed);
    });
  }
}

}  // namespace canny
