#include "txn/merge/staged_import.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <vector>

#include "txn/exec/retry.hpp"
#include "txn/merge/tree_snapshot.hpp"
#include "txn/tree/direct.hpp"
#include "txn/tree/revalidation.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {
namespace {

// Either node may have got stale attributes from its client's cache. So a different size or mtime is accepted
// if the part neither revalidated nor edited the file, and the coordinator knows that the file's last change
// was before the job began.
bool is_same_version(const ChangeTree& tree, const Inode& ours, const Inode& theirs) REQUIRES(tree_mutex) {
  const Attributes& one = *ours.original.attributes;
  const Attributes& other = theirs.version_known_to_job();
  if (one.inode_number != other.inode_number) return false;
  if (one.is_directory() || (one.size == other.size && one.modified == other.modified)) return true;
  return !theirs.original.is_revalidated && !theirs.change.is_edited && ours.original.is_revalidated &&
         one.changed < tree.started;
}

}  // namespace

StagedImport::StagedImport(TreeContext& context, ManifestWriter& manifest_writer, TreeLock& lock,
                           const ChangeTree& theirs, BaseVersion base)
    : context_(context), manifest_writer_(manifest_writer), tree_(context.tree), lock_(lock), base_(base) {
  // The inodes come in the order of their ids, so a directory is matched before the entries in it.
  theirs.for_each([&](const Inode& inode) REQUIRES(tree_mutex) {
    if (inode.is_old()) match(inode);
  });
  theirs.for_each([&](const Inode& inode) REQUIRES(tree_mutex) {
    if (inode.staging.location) copy(inode);
  });
  for (const auto& [id, ours] : copies_) set_staged_location(theirs.get(id), *ours);
  log_staging_directories();
}

Inode* StagedImport::pin(Inode* inode) {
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

void StagedImport::set_counterpart(const Inode& theirs, Inode& ours) {
  counterparts_[theirs.id] = pin(&ours);
}

// An inode that the part knew from the base has the same id in both trees. Any other old inode is found by
// the name that it has on the target, even if the coordinator has removed or renamed that name since.
Inode* StagedImport::find_old_inode(const Inode& theirs) {
  if (theirs.id < base_.next_id) return tree_.find(theirs.id);
  Inode* parent = counterpart(*theirs.original.dentry->directory);
  if (parent != nullptr && theirs.dir && tree_.options().is_direct) {
    if (Inode* directory = find_new_directory_of_twin(theirs, *parent)) return directory;
  }
  if (parent == nullptr || !parent->is_old()) return nullptr;
  const Dentry* name = context_.loader.find(lock_, *parent, theirs.original.dentry->text);
  const auto removed = parent->dir->removed.find(theirs.original.dentry->text);
  if (removed != parent->dir->removed.end()) name = &removed->second;
  if (name == nullptr || !name->is_original) return nullptr;
  return name->inode->attributes.type() == theirs.attributes.type() ? name->inode : nullptr;
}

// Another node may have created the directory during the step, for a direct file. The part then took it for
// an old one. If the coordinator can do the same, this only makes it look again, and returns null.
Inode* StagedImport::find_new_directory_of_twin(const Inode& theirs, Inode& parent) {
  const std::string text(theirs.original.dentry->text);
  if (parent.dir->removed.contains(text)) return nullptr;
  const Dentry* name = context_.loader.find(lock_, parent, text);
  if (name == nullptr) {
    stale_.insert({{parent.id, text}, {parent.id, ""}});
    if (parent.is_old()) {
      direct::look_again(context_, lock_, parent, text);
      return nullptr;
    }
    if (!twins_.contains(theirs.original.dentry->directory->id)) return nullptr;
    const InodeId id = parent.id;
    const NewInode what{.mode = theirs.original.attributes->mode};
    without_lock(lock_, [&] { Workspace(context_).make(id, text, what); });
    name = tree_.find_name(parent, text);
  }
  if (name == nullptr || !name->inode->dir || name->inode->is_old()) return nullptr;
  twins_.insert(theirs.id);
  return name->inode;
}

// The coordinator's tree has no inode for a twin, so a slot in one moves to the target's root.
void StagedImport::move_out_of_twin(const StagedLocation& location) {
  std::vector<std::string> path;
  const Inode* above = location.directory;
  for (; twins_.contains(above->id); above = above->original.dentry->directory)
    path.emplace(path.begin(), above->original.dentry->text);
  const DirectoryRef top = context_.opener.directory(lock_, counterpart(*above)->id);
  tree_.root().dir->staged.needs_sync = true;
  const OpenTarget& target = context_.target;
  without_lock(lock_, [&] {
    retry_transient(target.options(), [&] {
      std::optional<Directory> twin;
      for (const std::string& text : path) {
        const Directory& parent = twin ? *twin : *top;
        static_cast<void>(parent.metadata().exists());  // An NFS client then drops its cached misses.
        twin = parent.open_directory(text);
      }
      static_cast<void>(twin->metadata().exists());
      twin->rename(location.name, target.root(), location.name);
      // The part's log is about to go, and nothing else would lead a rollback to this directory.
      twin->sync();
    });
  });
}

void StagedImport::match(const Inode& theirs) {
  Inode* const ours = find_old_inode(theirs);
  counterparts_[theirs.id] = pin(ours);
  const bool was_looked_up_separately =
      ours != nullptr && theirs.id >= base_.next_id && !twins_.contains(theirs.id);
  const auto versions_differ = [&]() REQUIRES(tree_mutex) {
    return was_looked_up_separately && !ours->change.is_direct && !is_same_version(tree_, *ours, theirs);
  };
  // The difference may come only from stale attributes on this node, so they are fetched again first.
  if (versions_differ()) correct_cached_attributes(context_, lock_, *ours);
  if (ours == nullptr || ours->change.sequence > base_.changes || versions_differ())
    changed_elsewhere_.insert(theirs.id);
  if (ours != nullptr && ours->dir) context_.loader.probe(lock_, *ours);
}

void StagedImport::copy(const Inode& theirs) {
  Inode& ours = *pin(&tree_.add_inode(theirs.attributes.mode));
  copies_[theirs.id] = &ours;
  if (!theirs.is_old()) counterparts_[theirs.id] = &ours;

  const uint64_t inode_number = ours.attributes.inode_number;
  ours.attributes = theirs.attributes;
  ours.attributes.inode_number = inode_number;
  if (!ours.dir) ours.attributes.links = 0;
  ours.change.creation_mode = theirs.change.creation_mode;
  ours.change.was_overwritten = theirs.change.was_overwritten || theirs.is_old();
  ours.change.close_order = theirs.change.close_order > 0 ? tree_.close_count + theirs.change.close_order : 0;
  ours.transfer_stats.transfer_time = theirs.transfer_stats.transfer_time;
  ours.transfer_stats.was_hedged = theirs.transfer_stats.was_hedged;
  if (theirs.is_old() && !theirs.will_be_replaced()) {
    // The staged file holds only a patch. It serves as the source for copy_patch(), and never gets a name.
    ours.attributes.mode = S_IFREG | S_IRUSR | S_IWUSR;
    ours.attributes.size = theirs.content ? theirs.content->staged_size : 0;
    return;
  }
  ours.change.dirty = theirs.change.dirty;
  if (theirs.rare) ours.rare = std::make_unique<RareFields>(*theirs.rare);
  if (ours.rare) ours.rare->first_seen.reset();
  if (theirs.content) ours.content = std::make_unique<FileContent>(*theirs.content);
  if (!ours.dir) return;
  copy_directory_properties(*theirs.dir, *ours.dir);
  ours.dir->lookup.is_listed = true;
}

void StagedImport::set_staged_location(const Inode& theirs, Inode& ours) {
  const StagedLocation& location = theirs.staging.location;
  const bool is_in_twin = twins_.contains(location.directory->id);
  if (is_in_twin) move_out_of_twin(location);
  Inode* directory = is_in_twin ? &tree_.root() : counterpart(*location.directory);
  if (directory == nullptr || !directory->dir ||
      (!directory->is_old() && directory->id < base_.next_id && !directory->staging.location))
    throw IoError(ENOENT, "find", ChangeTree::path_of(*location.directory));
  ours.staging.location = {directory, location.name};
  ++directory->dir->staged.count;
  directory->dir->staged.occupants[location.name] = &ours;
  if (!ours.dir) return;
  const Inode* above = &theirs;
  while (!above->is_old()) above = above->staging.location.directory;
  if (const Inode* known = counterpart(*above)) ours.dir->properties.device = known->dir->properties.device;
  // A shard remains a shard only in an old directory. In a new directory, entries are staged under their real
  // names, so the shipper empties the shard and removes it.
  if (theirs.dir->sharding.shard_of != nullptr && directory->is_old() && !is_in_twin)
    ours.dir->sharding.shard_of = directory;
}

// The part's own log is deleted with the rendezvous directory. From then on, a rollback needs the manifest to
// find the part's slots.
void StagedImport::log_staging_directories() {
  std::set<Inode*> unlogged;
  for (const auto& [id, ours] : copies_) {
    Inode* directory = ours->staging.location.directory;
    if (directory->is_old() && !directory->dir->manifest.may_hold_slots) unlogged.insert(directory);
  }
  if (unlogged.empty()) return;
  const std::vector<Inode*> directories(unlogged.begin(), unlogged.end());
  const TreeUnlock unlocked(lock_);
  context_.target.pool().for_each(directories.size(), [&](size_t i) {
    retry_transient(context_.target.options(), [&] {
      TreeLock lock(tree_);
      manifest_writer_.log_staging_directory(lock, *directories[i]);
    });
  });
}

void StagedImport::finish() {
  for (const auto& [id, ours] : copies_) {
    tree_.close_count = std::max(tree_.close_count, ours->change.close_order);
    if (ours->dir && ours->names == nullptr) ours->attributes.links = 0;
    manifest_writer_.record(*ours);
    tree_.mark_changed(*ours);
  }
}

}  // namespace canny
