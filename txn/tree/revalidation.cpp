#include "txn/tree/revalidation.hpp"

#include <fcntl.h>

#include "txn/exec/retry.hpp"

namespace canny {
namespace {

// Returns true if the inode should follow changes on the target. An open file must keep its size, and only
// this job can change what another node has staged.
bool follows_target(const Inode& inode) REQUIRES(tree_mutex) {
  return inode.is_old() && inode.is_file() && inode.names != nullptr && !inode.change.is_edited &&
         inode.references.opens == 0 && !(inode.rare && inode.rare->base_location);
}

bool is_untouched(const Inode& inode) REQUIRES(tree_mutex) {
  for (const Dentry* name = inode.names; name != nullptr; name = name->next) {
    if (!name->is_original) return false;
  }
  return inode.dirty_attributes().empty() && inode.attributes.links == inode.original.attributes->links;
}

std::optional<Attributes> forced_stat(TreeContext& context, TreeLock& lock, const Inode& inode)
    REQUIRES(tree_mutex) {
  std::optional<Attributes> now;
  ignore_missing([&]() REQUIRES(tree_mutex) {
    context.opener.at_original(lock, inode, [&](const Directory& parent, const std::string& name) {
      retry_transient_unless_stale(context.target.options(),
                                   [&] { now = parent.at(name).find(Freshness::fresh); });
    });
  });
  return now;
}

bool was_only_cached(const ChangeTree& tree, const Inode& inode, const std::optional<Attributes>& now)
    REQUIRES(tree_mutex) {
  return !inode.original.is_revalidated && now &&
         now->inode_number == inode.original.attributes->inode_number && now->changed < tree.started;
}

bool has_same_bytes(const Attributes& one, const Attributes& other) {
  return one.inode_number == other.inode_number && one.size == other.size && one.modified == other.modified;
}

// Takes the attributes from the target, except those that the job has set.
void take_attributes(Inode& inode, const Attributes& now) REQUIRES(tree_mutex) {
  Attributes& shown = inode.attributes;
  shown.size = now.size;
  shown.blocks = now.blocks;
  shown.links = std::max(shown.links + now.links, inode.original.attributes->links + 1) -
                inode.original.attributes->links;
  if (!inode.change.dirty.modified) shown.modified = now.modified;
  if (!inode.change.dirty.permissions) shown.mode = now.mode;
  if (!inode.change.dirty.uid) shown.uid = now.uid;
  if (!inode.change.dirty.gid) shown.gid = now.gid;
  *inode.original.attributes = now;
}

// Compares the fresh attributes with the known ones. Returns true if the kernel must look the file up again.
bool compare(TreeContext& context, Inode& inode, Access access, const std::optional<Attributes>& now)
    REQUIRES(tree_mutex) {
  const bool is_same = now && has_same_bytes(*now, *inode.original.attributes);
  const bool was_cached = was_only_cached(context.tree, inode, now);
  const bool is_first_stat = !inode.original.is_revalidated;
  // A file may never stop growing, so the result of the second stat is accepted.
  const bool is_second_stat = inode.original.was_refreshed;
  inode.original.is_revalidated = true;
  inode.original.was_refreshed = false;
  if (was_cached) {
    take_attributes(inode, *now);
    if (is_same) return false;
    inode.original.was_refreshed = true;
    context.tree.renumber(inode);
    return true;
  }
  // The commit merges appends. If the job has renamed the file or set its attributes, the commit reports the
  // change.
  const bool merges = access == Access::append && !is_first_stat && now &&
                      now->inode_number == inode.original.attributes->inode_number &&
                      now->size > inode.original.attributes->size;
  if (is_same || merges || (now && is_second_stat) || !is_untouched(inode)) return false;
  // An open for writing does not show the job what another process has just written, so overwriting those
  // bytes is still a conflict.
  std::shared_ptr<const Attributes> first_seen;
  if (access != Access::read) first_seen = std::make_shared<Attributes>(inode.version_known_to_job());
  context.loader.refresh(inode, first_seen);
  return true;
}

}  // namespace

void revalidate_file(TreeContext& context, TreeLock& lock, Inode& inode, Access access) {
  if (!follows_target(inode)) return;
  const InodeId id = inode.id;
  std::shared_ptr<const File> file;
  std::optional<Attributes> now;
  if (access == Access::read) {
    // An open makes the client revalidate the file, and the reads need the descriptor anyway.
    ignore_missing([&]() REQUIRES(tree_mutex) {
      file = std::make_shared<File>(context.opener.open_original(lock, inode, O_RDONLY));
      const TreeUnlock unlocked(lock);
      now = file->metadata().stat();
    });
  } else {
    now = forced_stat(context, lock, inode);
  }
  if (inode.id != id || (follows_target(inode) && compare(context, inode, access, now))) {
    without_lock(lock, [&] { file.reset(); });
    throw IoError(ESTALE, "open", ChangeTree::path_of(inode));
  }
  if (!file) return;
  if (!inode.rare_fields().open_original) inode.rare_fields().open_original = std::move(file);
  if (!inode.change.is_edited) inode.rare_fields().first_seen.reset();
}

void correct_cached_attributes(TreeContext& context, TreeLock& lock, Inode& inode) {
  if (!follows_target(inode) || inode.original.is_revalidated) return;
  const std::optional<Attributes> now = forced_stat(context, lock, inode);
  if (!follows_target(inode) || !was_only_cached(context.tree, inode, now)) return;
  take_attributes(inode, *now);
  inode.original.is_revalidated = true;
}

}  // namespace canny
