#include "txn/tree/lookup_prefetcher.hpp"

#include "txn/base/log.hpp"
#include "txn/base/names.hpp"

namespace canny {
namespace {

// A lookup that takes longer has been to the server.
constexpr Duration cached_lookup = std::chrono::microseconds(300);
// A wrong guess loads the server for nothing, so the scout may make only this many calls for each of the
// writer's.
constexpr size_t credit_per_lookup = 8;

}  // namespace

size_t cost_of_listing(const Attributes& directory) { return 2 + directory.size / (16 * kib); }

void LookupPrefetcher::note_lookup(Inode& directory, Duration took) {
  if (took > cached_lookup) ++directory.dir->prefetch.slow_lookups;
}

void LookupPrefetcher::prepare_lookup(TreeLock& lock, Inode& directory, const DirectoryRef& opened) {
  DirectoryState& dir = *directory.dir;
  credit_ += credit_per_lookup;
  // On NFS a listing brings each entry's attributes along, so it is bought once the lookups have cost as
  // much.
  if (dir.prefetch.slow_lookups >= cost_of_listing(*directory.original.attributes)) {
    dir.prefetch.slow_lookups = 0;
    is_needed_ = true;
    errands_.send(
        [this, opened, items = list(lock, *opened)](TreeLock& held) { look_at(held, *opened, items); });
  }
  const bool is_leaf = directory.original.attributes->links == 2;
  if (is_needed_ && !is_leaf && !std::exchange(dir.prefetch.has_prefetched_subdirectories, true))
    errands_.send([this, opened](TreeLock& held) { look_below(held, opened); });
}

bool LookupPrefetcher::can_pay(size_t calls) {
  if (calls > credit_) return false;
  credit_ -= calls;
  return true;
}

std::vector<DirectoryItem> LookupPrefetcher::list(TreeLock& lock, const Directory& directory) {
  try {
    const Attributes attributes = (TreeUnlock(lock), directory.metadata().stat());
    if (!can_pay(cost_of_listing(attributes))) return {};
    const TreeUnlock unlocked(lock);
    std::vector<DirectoryItem> items = directory.list();
    std::erase_if(items, [](const DirectoryItem& item) { return is_hidden(item.name); });
    return items;
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    return {};
  }
}

// Lustre and GPFS read ahead for a program that looks at the entries in the order of the listing.
void LookupPrefetcher::look_at(TreeLock& lock, const Directory& directory,
                               const std::vector<DirectoryItem>& items) {
  for (const DirectoryItem& item : items) {
    if (errands_.are_called_off() || !can_pay(1)) return;
    const TreeUnlock unlocked(lock);
    static_cast<void>(directory.at(item.name).find());
  }
}

void LookupPrefetcher::look_below(TreeLock& lock, const DirectoryRef& directory) {
  for (DirectoryItem& item : list(lock, *directory)) {
    if (item.type != S_IFDIR) continue;
    errands_.send([this, directory, name = std::move(item.name)](TreeLock& held) {
      if (!can_pay(1)) return;
      const std::optional<Directory> below = (TreeUnlock(held), directory->find_directory(name));
      if (below) look_at(held, *below, list(held, *below));
    });
  }
}

}  // namespace canny
