// Fills the client's attribute cache ahead of a writer that looks up many old names, such as one that
// overwrites a tree. The results are not stored in the change tree, so the writer never sees anything older
// than the client itself would return.
#pragma once

#include "txn/storage/directory_cache.hpp"
#include "txn/tree/background_tasks.hpp"

namespace canny {

// Returns about how many lookups cost as much as one listing of the directory.
size_t cost_of_listing(const Attributes& directory);

// The destructor takes the tree lock.
class LookupPrefetcher : Immovable {
 public:
  LookupPrefetcher(ChangeTree& tree, WorkerPool& pool) : tasks_(tree, pool) {}

  // Call this before each lookup that goes to the target.
  void prepare_lookup(TreeLock& lock, Inode& directory, const DirectoryRef& opened) REQUIRES(tree_mutex);
  // Call this after each lookup that has found an entry on the target.
  static void note_lookup(Inode& directory, Duration took) REQUIRES(tree_mutex);

 private:
  [[nodiscard]] bool try_to_spend(size_t calls) REQUIRES(tree_mutex);
  // Returns no items if the listing fails, or if the budget does not cover it.
  std::vector<DirectoryItem> list(TreeLock& lock, const Directory& directory) REQUIRES(tree_mutex);
  void stat_entries(TreeLock& lock, const Directory& directory, const std::vector<DirectoryItem>& items)
      REQUIRES(tree_mutex);
  // `items` is the directory's listing. A `depth` of 1 covers only the subdirectories in that listing.
  void prefetch_subdirectories(const DirectoryRef& directory, const std::vector<DirectoryItem>& items,
                               unsigned depth) REQUIRES(tree_mutex);

  size_t budget_ GUARDED_BY(tree_mutex) = 0;  // This is the number of calls that prefetching may still make.
  bool is_needed_ GUARDED_BY(tree_mutex) = false;
  BackgroundTasks tasks_;
};

}  // namespace canny
