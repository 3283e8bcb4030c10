#include "txn/ship/shards.hpp"

#include <algorithm>
#include <map>

#include "txn/api/tuning.hpp"

namespace canny {
namespace {

struct Demand {
  size_t old_versions = 0;
  size_t shards = 0;
};

// Counts the old files whose names the writer has given to other files.
size_t count_displaced_files(const ChangeTree& tree, const Inode& directory) REQUIRES(tree_mutex) {
  return std::ranges::count_if(directory.dir->removed, [&](const auto& removed) REQUIRES(tree_mutex) {
    return removed.second.inode->names == nullptr && !removed.second.inode->dir &&
           tree.find_name(directory, removed.first) != nullptr;
  });
}

}  // namespace

// For each rename between two directories, Lustre takes a lock on the whole file system, which all of its
// other users wait for too.
bool may_stage_in_shards(const Directory& target) { return target.file_system() != FileSystem::lustre; }

Inode& add_shard(ChangeTree& tree, Inode& directory) {
  Inode& shard = tree.add_inode(S_IFDIR | S_IRWXU);
  shard.dir->sharding.shard_of = &directory;
  shard.dir->properties.has_default_acl = directory.dir->properties.has_default_acl;
  return shard;
}

void add_shards_for_old_versions(TreeContext& context, TreeLock& lock) {
  // BeeGFS may refuse a hard link in another directory, and the commit would then rename the old file there.
  // On Lustre, an undo would rename each old version out of its shard.
  const FileSystem type = without_lock(lock, [&] { return context.target.root().file_system(); });
  if (type == FileSystem::beegfs || type == FileSystem::lustre) return;

  ChangeTree& tree = context.tree;
  std::map<InodeId, Demand> demands;
  tree.for_each_touched([&](const Inode& inode) REQUIRES(tree_mutex) {
    if (inode.will_be_replaced()) ++demands[inode.original.dentry->directory->id].old_versions;
    if (!inode.dir) return;
    if (!inode.dir->removed.empty()) demands[inode.id].old_versions += count_displaced_files(tree, inode);
    if (const Inode* served = inode.dir->sharding.shard_of) ++demands[served->id].shards;
  });
  for (auto [id, demand] : demands) {
    Inode& directory = tree.get(id);
    const size_t wanted = std::min(demand.old_versions / tuning::old_versions_per_shard, tuning::shard_count);
    const bool takes_slots =
        directory.dir->properties.is_writable && !directory.dir->staged.is_directory_missing;
    if (wanted < 2 || !takes_slots) continue;
    for (; demand.shards < wanted; ++demand.shards) add_shard(tree, directory);
  }
}

}  // namespace canny
