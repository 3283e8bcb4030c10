#include "txn/tree/rebase.hpp"

#include <unistd.h>

#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/tree/external_block.hpp"
#include "txn/tree/file_reads.hpp"

namespace canny {
namespace {

// Where scratch has no room, the open descriptor keeps the bytes alive, as it would in a direct run.
void bring_home(TreeContext& context, TreeLock& lock, Scratch& scratch, Inode& inode) {
  for (FileRange& range : inode.file_content().all()) {
    if (range.where == RangeLocation::both) {
      range.where = RangeLocation::local;
      inode.content->assign(range);
    }
    if (range.where != RangeLocation::original && range.where != RangeLocation::staged) continue;
    std::vector<FileRange> parts;
    const auto file = backing_file(context, lock, inode, range.where);
    {
      const TreeUnlock unlocked(lock);
      for (const FileRange& data : external_ranges(file, range)) {
        for (uint64_t at = data.offset; at < data.end(); at += 1 * mib) {
          FileRange& part = parts.emplace_back(data.clipped_to({at, 1 * mib}));
          std::string bytes(part.length, '\0');
          part.block->read(part.block_offset, bytes);
          if (BlockRef block = scratch.excess() == 0 ? scratch.store(bytes) : nullptr)
            part = {part, RangeLocation::local, block};
        }
      }
    }
    inode.content->punch(range);
    for (FileRange& part : parts) inode.content->assign(std::move(part));
  }
}

void remember_tail(TreeContext& context, TreeLock& lock, Inode& inode) {
  std::string tail(inode.attributes.size % page_size, '\0');
  read_inode(context, lock, inode, inode.attributes.size - tail.size(), tail);
  inode.rare_fields().tail = std::move(tail);
}

bool was_published(const Inode& inode) {
  bool has_new_name = false;
  for (const Dentry* name = inode.names; name != nullptr; name = name->next)
    has_new_name = has_new_name || !name->is_original;
  return has_new_name || inode.change.is_edited || !inode.dirty_attributes().empty() ||
         inode.attributes.links != inode.original.attributes->links;
}

void make_old(Inode& inode) {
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

void forget_staging(Inode& inode) {
  inode.staging = {.generation = inode.staging.generation + 2};
  inode.schedule = {};
  inode.transfer_stats = {};
  if (inode.rare) inode.rare->hedge_partner = no_inode;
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

// What the target made of the job's file, if that is still the job's file: its inode, and its grain of time.
Attributes as_published(const Attributes& expected, Attributes found, bool was_written) {
  if (!expected.is_file()) return found;
  constexpr int64_t coarsest_grain = 2;
  const bool is_rounded = found.modified <= expected.modified &&
                          expected.modified.seconds - found.modified.seconds < coarsest_grain;
  // The time of a colleague's file cannot be set.
  if (!is_rounded && !(was_written && found.uid != ::geteuid())) found.modified = expected.modified;
  // After a merge of appends the file is longer than the job knows, and its next append merges too.
  found.size = expected.size;
  return found;
}

void look_again(TreeContext& context, TreeLock& lock, const std::vector<std::pair<Inode*, bool>>& published) {
  const TreeUnlock unlocked(lock);
  context.target.pool().for_each(published.size(), [&](size_t i) {
    Inode& inode = *published[i].first;
    TreeLock held = context.tree.lock();
    const bool was_written = published[i].second;
    // The view's time may differ from the one that an earlier checkpoint left on the target.
    Attributes expected = inode.attributes;
    if (!was_written) expected.modified = inode.original.attributes->modified;
    *inode.original.attributes = expected;
    inode.original.is_revalidated = inode.original.is_revalidated || was_written;
    const auto stat = [](const Directory& parent, const std::string& name) {
      return parent.at(name).stat(Freshness::fresh);
    };
    try {
      retry_transient(context.target.options(), [&] {
        *inode.original.attributes =
            as_published(expected, context.opener.at_origin(held, inode, stat), was_written);
      });
    } catch (const IoError& error) {
      log::debug("{}", error.what());  // A later change to it will count as a conflict.
    }
  });
}

}  // namespace

void prepare_rebase(TreeContext& context, TreeLock& lock, Scratch& scratch) {
  context.tree.for_each([&](Inode& inode) {
    if (!inode.is_file() || inode.change.is_direct) return;
    const bool is_held_unlinked = inode.references.pins > 0 && inode.attributes.links == 0 &&
                                  (inode.content || inode.is_old() || inode.staging.location);
    const bool is_in_use = inode.references.opens > 0 || inode.names != nullptr || is_held_unlinked;
    const InodePin pinned(context.tree, inode);
    if (inode.committed_name() == nullptr && is_in_use) {
      bring_home(context, lock, scratch, inode);
    } else if (!inode.change.was_overwritten && inode.staging.location && inode.committed_name() != nullptr) {
      remember_tail(context, lock, inode);
    }
    if (inode.rare) inode.rare->open_original = inode.rare->open_staged = nullptr;
  });
}

void rebase(TreeContext& context, TreeLock& lock) {
  ChangeTree& tree = context.tree;
  tree.for_each([&](const Inode& inode) {
    if (inode.is_old() && inode.committed_name() == nullptr && inode.id != root_inode)
      context.loader.disown(inode);
  });
  std::vector<std::pair<Inode*, bool>> published;  // and whether it was written
  tree.for_each([&](Inode& inode) {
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
  tree.for_each(forget_staging);
  tree.for_each([&](Inode& inode) {
    tree.recount(inode);
    tree.release_if_dead(inode);
  });
  context.opener.forget_all();
  look_again(context, lock, published);
}

}  // namespace canny
