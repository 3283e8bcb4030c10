#include "txn/tree/staged_copy.hpp"

#include <algorithm>

namespace canny {

bool is_staged_within(const Inode* directory, const Inode& ancestor) {
  while (directory != nullptr && directory != &ancestor && !directory->is_old())
    directory = directory->staging.location.directory;
  return directory == &ancestor;
}

uint64_t min_staged_size(const Inode& inode) {
  if (!inode.is_file()) return 0;
  if (!inode.content) return inode.is_old() ? 0 : inode.attributes.size;
  const FileContent& content = *inode.content;
  const bool is_known = content.staged_size != FileContent::unknown_size && !content.pending_truncation &&
                        !content.truncation_in_flight;
  uint64_t size = is_known ? content.staged_size : 0;
  for (const FileRange& range : content.all()) {
    if (range.location == RangeLocation::both || range.location == RangeLocation::staged)
      size = std::max(size, range.end());
  }
  return size;
}

void transfer_staged_children(ChangeTree& tree, Inode& from, Inode& to) {
  to.dir->staged.occupants = std::exchange(from.dir->staged.occupants, {});
  to.dir->staged.count = std::exchange(from.dir->staged.count, 0);
  to.dir->staged.needs_sync = from.dir->staged.needs_sync;
  static_cast<void>(tree.children(from));  // A packed inode is always staged in its own directory.
  tree.for_each_touched([&](Inode& inode) REQUIRES(tree_mutex) {
    for (StagedLocation* location : {&inode.staging.location, inode.staging.pending_rename.get()}) {
      if (location != nullptr && location->directory == &from) location->directory = &to;
    }
  });
}

void abandon_staged_copy(TreeContext& context, Inode& directory) {
  if (!directory.staging.location) return;
  Inode& abandoned = context.tree.add_inode(S_IFDIR);
  transfer_staged_children(context.tree, directory, abandoned);
  abandoned.staging = std::exchange(directory.staging, {});
  abandoned.transfer_stats = std::exchange(directory.transfer_stats, {});
  directory.staging.generation = abandoned.staging.generation + 2;
  for (StagedLocation* location : {&abandoned.staging.location, abandoned.staging.pending_rename.get()}) {
    if (location != nullptr) location->directory->dir->staged.occupants[location->name] = &abandoned;
  }
  context.opener.forget(directory.id);
  context.tree.mark_changed(abandoned);
}

}  // namespace canny
