#include "txn/merge/staged_import.hpp"

#include <cerrno>

#include "txn/exec/retry.hpp"
#include "txn/merge/tree_snapshot.hpp"
#include "txn/tree/revalidation.hpp"

namespace canny {
namespace {

// Either node may have been shown an old entry of its client's cache.
bool is_same_version(const ChangeTree& tree, const Inode& ours, const Inode& theirs) {
  const Attributes& one = *ours.original.attributes;
  const Attributes& other = theirs.version_known_to_job();
  if (one.inode_number != other.inode_number) return false;
  if (one.is_directory() || (one.size == other.size && one.modified == other.modified)) return true;
  return !theirs.original.is_revalidated && !theirs.change.is_edited && ours.original.is_revalidated &&
         one.changed < tree.started;
}

}  // namespace

StagedImport::StagedImport(const Works& works, TreeLock& lock, const ChangeTree& theirs, BaseVersion base)
    : works_(works), tree_(works.context.tree), lock_(lock), base_(base) {
  // By id, so a directory comes before what was looked up in it.
  theirs.for_each([&](const Inode& inode) {
    if (inode.is_old()) match(inode);
  });
  theirs.for_each([&](const Inode& inode) {
    if (inode.staging.location) copy(inode);
  });
  for (const auto& [id, ours] : copies_) put_in_place(theirs.get(id), *ours);
  announce_places();
}

Inode* StagedImport::hold(Inode* inode) {
  if (inode != nullptr) pins_.emplace_back(tree_, *inode);
  return inode;
}

Inode* StagedImport::counterpart(const Inode& theirs) const {
  const auto found = counterparts_.find(theirs.id);
  return found != counterparts_.end() ? found->second : nullptr;
}

Inode* StagedImport::copy_of(const Inode& theirs) const {
  const auto found = copies_.find(theirs.id);
  return found != copies_.end() ? found->second : nullptr;
}

void StagedImport::identify(const Inode& theirs, Inode& ours) { counterparts_[theirs.id] = hold(&ours); }

void StagedImport::match(const Inode& theirs) {
  Inode* ours = nullptr;
  if (theirs.id < base_.next_id) {
    ours = tree_.find(theirs.id);
  } else if (Inode* parent = counterpart(*theirs.original.dentry->directory);
             parent != nullptr && parent->is_old()) {
    const Dentry* name = works_.context.loader.find(lock_, *parent, theirs.original.dentry->text);
    const auto gone = parent->dir->removed.find(theirs.original.dentry->text);
    if (gone != parent->dir->removed.end()) name = &gone->second;
    if (name != nullptr && name->is_original && name->inode->attributes.type() == theirs.attributes.type())
      ours = name->inode;
  }
  counterparts_[theirs.id] = hold(ours);
  const bool was_seen_apart = ours != nullptr && theirs.id >= base_.next_id;
  if (was_seen_apart && !ours->change.is_direct && !is_same_version(tree_, *ours, theirs))
    correct_cached_attributes(works_.context, lock_, *ours);
  if (ours == nullptr || ours->change.sequence > base_.changes ||
      (was_seen_apart && !ours->change.is_direct && !is_same_version(tree_, *ours, theirs))) {
    rivalled_.insert(theirs.id);
  }
  if (ours != nullptr && ours->dir) works_.context.loader.probe(lock_, *ours);
}

void StagedImport::copy(const Inode& theirs) {
  Inode& ours = *hold(&tree_.add_inode(theirs.attributes.mode));
  copies_[theirs.id] = &ours;
  if (!theirs.is_old()) counterparts_[theirs.id] = &ours;

  const uint64_t inode_number = ours.attributes.inode_number;
  ours.attributes = theirs.attributes;
  ours.attributes.inode_number = inode_number;
  if (!ours.dir) ours.attributes.links = 0;
  ours.change.creation_mode = theirs.change.creation_mode;
  ours.change.was_overwritten = theirs.change.was_overwritten || theirs.is_old();
  ours.change.close_order = theirs.change.close_order > 0 ? tree_.closes + theirs.change.close_order : 0;
  ours.transfer_stats.transfer_time = theirs.transfer_stats.transfer_time;
  ours.transfer_stats.was_hedged = theirs.transfer_stats.was_hedged;
  if (theirs.is_old() && !theirs.will_be_replaced()) {
    ours.attributes.mode = S_IFREG | S_IRUSR | S_IWUSR;
    ours.attributes.size = theirs.content ? theirs.content->staged_size : 0;
    return;
  }
  ours.change.dirty = theirs.change.dirty;
  if (theirs.rare) ours.rare = std::make_unique<RareFields>(*theirs.rare);
  if (ours.rare) ours.rare->first_seen.reset();
  if (theirs.content) ours.content = std::make_unique<FileContent>(*theirs.content);
  if (!ours.dir) return;
  copy_traits(*theirs.dir, *ours.dir);
  ours.dir->lookup.is_listed = true;
}

void StagedImport::put_in_place(const Inode& theirs, Inode& ours) {
  const StagedLocation& place = theirs.staging.location;
  Inode* directory = counterpart(*place.directory);
  if (directory == nullptr || !directory->dir ||
      (!directory->is_old() && directory->id < base_.next_id && !directory->staging.location))
    throw IoError(ENOENT, "find", ChangeTree::path_of(*place.directory));
  ours.staging.location = {directory, place.name};
  ++directory->dir->staged.count;
  directory->dir->staged.occupants[place.name] = &ours;
  if (!ours.dir) return;
  const Inode* above = &theirs;
  while (!above->is_old()) above = above->staging.location.directory;
  if (const Inode* known = counterpart(*above)) ours.dir->properties.device = known->dir->properties.device;
  // In a new directory entries lie under their real names, so there a pen is emptied and removed.
  if (theirs.dir->sharding.shard_of != nullptr && directory->is_old())
    ours.dir->sharding.shard_of = directory;
}

// The part's own log will go with the roll.
void StagedImport::announce_places() {
  std::set<Inode*> unannounced;
  for (const auto& [id, ours] : copies_) {
    Inode* directory = ours->staging.location.directory;
    if (directory->is_old() && !directory->dir->manifest.may_hold_slots) unannounced.insert(directory);
  }
  if (unannounced.empty()) return;
  const std::vector<Inode*> directories(unannounced.begin(), unannounced.end());
  const TreeUnlock unlocked(lock_);
  works_.target.pool().for_each(directories.size(), [&](size_t i) {
    retry_transient(works_.target.options(), [&] {
      TreeLock lock = tree_.lock();
      works_.manifest_writer.log_staging_directory(lock, *directories[i]);
    });
  });
}

void StagedImport::finish() {
  for (const auto& [id, ours] : copies_) {
    tree_.closes = std::max(tree_.closes, ours->change.close_order);
    if (ours->dir && ours->names == nullptr) ours->attributes.links = 0;
    works_.manifest_writer.record(*ours);
    tree_.changed(*ours);
  }
}

}  // namespace canny
