// Fills the client's cache ahead of a writer that looks up many old names, as one that overwrites a tree
// does. The tree learns nothing from it, so the writer is told nothing older than the client would tell it
// anyway.
#pragma once

#include "txn/tree/background_tasks.hpp"

namespace canny {

// In lookups.
size_t cost_of_listing(const Attributes& directory);

// The tree's lock guards all of it. The destructor takes it, and the rest need it.
class LookupPrefetcher : Immovable {
 public:
  LookupPrefetcher(ChangeTree& tree, WorkerPool& pool) : errands_(tree, pool) {}

  // For each name that the writer is about to look up on the target.
  void prepare_lookup(TreeLock& lock, Inode& directory, const DirectoryRef& opened);
  // For each that it has found there.
  static void note_lookup(Inode& directory, Duration took);

 private:
  [[nodiscard]] bool can_pay(size_t calls);
  // Empty if it fails, or costs too much.
  std::vector<DirectoryItem> list(TreeLock& lock, const Directory& directory);
  void look_at(TreeLock& lock, const Directory& directory, const std::vector<DirectoryItem>& items);
  void look_below(TreeLock& lock, const DirectoryRef& directory);

  size_t credit_ = 0;  // in calls to the target
  bool is_needed_ = false;
  BackgroundTasks errands_;
};

}  // namespace canny
