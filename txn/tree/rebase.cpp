#include "txn/tree/rebase.hpp"

#include <unistd.h>

#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/tree/external_block.hpp"
#include "txn/tree/file_reads.hpp"

namespace canny {
namespace {

// Copies into scratch the bytes of a file that the commit will delete from the target. If scratch has no
// space, an open descriptor keeps the bytes readable, as it would in a run without canny.
void copy_to_scratch(TreeContext& context, TreeLock& lock, Scratch& scratch, Inode& inode)
    REQUIRES(tree_mutex) {
  for (FileRange& range : inode.file_content().all()) {
    if (range.location == RangeLocation::both) {
      range.location = RangeLocation::local;
      inode.content->assign(range);
    }
    if (range.location != RangeLocation::original && range.location != RangeLocation::staged) continue;
    std::vector<FileRange> parts;
    const auto file = backing_file(context, lock, inode, range.location);
    {
      const TreeUnlock unlocked(lock);
      for (const FileRange& data : external_ranges(file, range)) {
        for (uint64_t at = data.offset; at < data.end(); at += 1 * mib) {
          FileRange& part = parts.emplace_back(data.clipped_to({at, 1 * mib}));
          std::string bytes(part.length, '\0');
          part.block->read(part.block_offset, bytes);
          if (BlockRef block = scratch.bytes_to_evict() == 0 ? scratch.store(bytes) : nullptr)
            part = {part, RangeLocation::local, block};
        }
      }
    }
    inode.content->punch(range);
    for (FileRange& part : parts) inode.content->assign(std::move(part));
  }
}

void remember_tail(TreeContext& context, TreeLock& lock, Inode& inode) REQUIRES(tree_mutex) {
  std::string tail(inode.attributes.size % page_size, '\0');
  read_inode(context, lock, inode, inode.attributes.size - tail.size(), tail);
  inode.rare_fields().tail = std::move(tail);
}

bool was_published(const Inode& inode) REQUIRES(tree_mutex) {
  bool has_new_name = false;
  for (const Dentry* name = inode.names; name != nullptr; name = name->next)
    has_new_name = has_new_name || !name->is_original;
  return has_new_name || inode.change.is_edited || !inode.dirty_attributes().empty() ||
         inode.attributes.links != inode.original.attributes->links;
}

void make_old(Inode& inode) REQUIRES(tree_mutex) {
  for (Dentry* name = inode.names; name != nullptr; name = name->next) name->is_original = !name->is_temp;
  inode.original.dentry = inode.committed_name();
  if (!inode.original.attributes) inode.original.attributes = std::make_unique<Attributes>(inode.attributes);
  inode.content.reset();
  if (inode.dir && inode.change.dirty.modified) inode.dir->has_set_time = true;
  inode.change.dirty = {};
  if (inode.rare) inode.rare->xattr_changes.clear();
  inode.change.is_edited = false;
  inode.change.was_overwritten = inode.references.overwriters > 0;
  inode.change.close_order = 0;

  if (!inode.dir || !inode.dir->properties.is_probed) return;
  DirectoryState& dir = *inode.dir;
  const uint32_t needed = S_IWUSR | S_IXUSR;
  if (inode.attributes.uid == ::geteuid() && ::geteuid() != 0)
    dir.properties.is_writable = (inode.attributes.mode & needed) == needed;
  dir.properties.sets_group = dir.properties.sets_acl = !dir.properties.is_writable;
}

void forget_staging(Inode& inode) REQUIRES(tree_mutex) {
  inode.staging = {.generation = inode.staging.generation + 2};
  inode.schedule = {};
  inode.transfer_stats = {};
  if (inode.rare) inode.rare->hedge_partner = no_inode;
  if (inode.rare) inode.rare->checksum = {};
  if (!inode.dir) return;
  DirectoryState& dir = *inode.dir;
  dir.removed.clear();
  dir.staged.occupants.clear();
  dir.sharding.shards.clear();
  dir.staged.count = 0;
  dir.sharding.shard_of = nullptr;
  dir.staged.needs_sync = dir.staged.is_directory_missing = false;
  dir.manifest.is_logged = dir.manifest.may_hold_slots = inode.id == root_inode;
}

// Returns the attributes to compare with at the next commit. The inode number comes from the target, and so
// does the mtime if the target has only rounded it. Any other difference stays visible as a conflict.
Attributes as_published(const Attributes& expected, Attributes found, bool was_written) {
  if (!expected.is_file()) return found;
  constexpr int64_t coarsest_time_granularity = 2;
  const bool is_rounded = found.modified <= expected.modified &&
                          expected.modified.seconds - found.modified.seconds < coarsest_time_granularity;
  // canny cannot set the mtime of another user's file.
  if (!is_rounded && !(was_written && found.uid != ::geteuid())) found.modified = expected.modified;
  // If the commit merged appends, the file is longer than the job knows. The job's next append is merged too.
  found.size = expected.size;
  return found;
}

void stat_published(TreeContext& context, TreeLock& lock,
                    const std::vector<std::pair<Inode*, bool>>& published) REQUIRES(tree_mutex) {
  const TreeUnlock unlocked(lock);
  context.target.pool().for_each(published.size(), [&](size_t i) {
    Inode& inode = *published[i].first;
    TreeLock held(context.tree);
    const bool was_written = published[i].second;
    // The mtime that the job sees may differ from the one that an earlier checkpoint left on the target.
    Attributes expected = inode.attributes;
    if (!was_written) expected.modified = inode.original.attributes->modified;
    *inode.original.attributes = expected;
    inode.original.is_revalidated = inode.original.is_revalidated || was_written;
    const auto stat = [](const Directory& parent, const std::string& name) {
      return parent.at(name).stat(Freshness::fresh);
    };
    try {
      retry_transient(context.target.options(), [&]() REQUIRES(tree_mutex) {
        *inode.original.attributes =
            as_published(expected, context.opener.at_original(held, inode, stat), was_written);
      });
    } catch (const IoError& error) {
      log::debug("{}", error.what());  // If the job changes this entry later, that will count as a conflict.
    }
  });
}

}  // namespace

void prepare_rebase(TreeContext& context, TreeLock& lock, Scratch& scratch) {
  context.tree.for_each_touched([&](Inode& inode) REQUIRES(tree_mutex) {
    if (!inode.is_file() || inode.change.is_direct) return;
    const bool is_held_unlinked = inode.references.pins > 0 && inode.attributes.links == 0 &&
                                  (inode.content || inode.is_old() || inode.staging.location);
    const bool is_in_use = inode.references.opens > 0 || inode.names != nullptr || is_held_unlinked;
    const InodePin pinned(context.tree, inode);
    if (inode.committed_name() == nullptr && is_in_use) {
      copy_to_scratch(context, lock, scratch, inode);
    } else if (!inode.change.was_overwritten && inode.staging.location && inode.committed_name() != nullptr) {
      remember_tail(context, lock, inode);
    }
    if (inode.rare) inode.rare->open_original = inode.rare->open_staged = nullptr;
  });
}

void rebase(TreeContext& context, TreeLock& lock) {
  ChangeTree& tree = context.tree;
  tree.unpack_touched();
  tree.for_each_touched([&](Inode& inode) REQUIRES(tree_mutex) {
    if (inode.committed_name() == nullptr || inode.will_be_replaced()) context.loader.forget_links(inode);
  });
  std::vector<std::pair<Inode*, bool>> published;  // The flag says whether the inode was written.
  tree.for_each_touched([&](Inode& inode) REQUIRES(tree_mutex) {
    if (inode.id == root_inode || (inode.change.is_direct && inode.names != nullptr)) return;
    if (inode.committed_name() == nullptr) {
      inode.original.dentry = nullptr;
      inode.change.is_edited = false;
      return;
    }
    if (was_published(inode))
      published.emplace_back(&inode, inode.change.is_edited || inode.change.dirty.modified);
    make_old(inode);
  });
  tree.for_each_touched(forget_staging);
  tree.for_each_touched([&](Inode& inode) REQUIRES(tree_mutex) {
    tree.update_totals(inode);
    tree.free_if_unused(inode);
  });
  tree.reset_touched();
  context.opener.forget_all();
  stat_published(context, lock, published);
}

}  // namespace canny
