// This file has the functions of OriginalLoader that drop the entries that the kernel has forgotten. Without
// them, a job that walks a large tree would keep all of it in memory.
#include <vector>

#include "txn/tree/original_loader.hpp"

namespace canny {

// The conflict check needs the version of each file or symlink that the job has read, and of each entry that
// a checkpoint has published. In a job on several nodes, other nodes may refer to the latter by their ids.
bool OriginalLoader::was_only_looked_up(const Inode& inode) const {
  if (!inode.is_old() || inode.change.is_touched || inode.change.sequence > 0) return false;
  if (inode.references.pins > 0 || inode.references.opens > 0) return false;
  if (inode.original.is_revalidated || (inode.rare && (inode.rare->first_seen || inode.rare->link_text)))
    return false;
  if (!inode.dir) return true;
  if (inode.dir->lookup.has_reported_miss) return false;
  const auto refreshed = refreshed_.lower_bound({inode.id, ""});
  return !inode.dir->has_children() && (refreshed == refreshed_.end() || refreshed->first.first != inode.id);
}

void OriginalLoader::drop_or_pack(Inode& inode) {
  if (!was_only_looked_up(inode)) {
    tree_.pack_later(inode);
    return;
  }
  for (const Dentry* name = inode.names; name != nullptr; name = name->next) {
    LookupState& lookup = name->directory->dir->lookup;
    if (lookup.is_listed) lookup.unfetched.emplace(name->text);
  }
  forget_links(inode);
  if (inode.dir) opener_.forget(inode.id);
  tree_.drop_old_inode(inode);
}

// A listing also loads entries that the kernel never hears of, and so never forgets. They go with their
// directory.
void OriginalLoader::drop_forgotten() {
  for (; !forgotten_.empty(); forgotten_.pop_front()) {
    std::vector<InodeId> below{forgotten_.front()};
    for (size_t i = 0; i < below.size(); ++i) {
      const Inode* inode = tree_.find(below[i]);
      if (inode == nullptr || !inode->dir || inode->references.pins > 0) continue;
      if (inode->change.is_touched && i > 0) continue;  // The kernel has forgotten it separately.
      // The kernel caches no name in this directory now, so the listing need not be kept.
      if (LookupState& lookup = inode->dir->lookup; !inode->change.is_touched && !lookup.has_reported_miss)
        lookup = {.is_revalidated = lookup.is_revalidated};
      for (const auto& [text, name] : inode->dir->unpacked) below.push_back(name.inode->id);
    }
    for (; !below.empty(); below.pop_back()) {
      if (Inode* inode = tree_.find(below.back())) drop_or_pack(*inode);
    }
  }
}

}  // namespace canny
