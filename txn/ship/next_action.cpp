#include "txn/ship/next_action.hpp"

#include "txn/base/hidden_names.hpp"
#include "txn/tree/adoption.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny {
namespace {

// This says where an inode's staged copy belongs.
struct WantedLocation {
  Inode* directory = nullptr;  // This is null if the inode should have no staged copy.
  std::string_view name;       // This is empty if the copy belongs in a slot.
};

std::string slot_for(const Inode& inode, const ShipConditions& conditions) {
  return slot_name(conditions.transaction, conditions.first_slot + inode.id);
}

// An old file that has lost all of its known names may still have a hard link that the writer never looked
// up.
bool is_output(const Inode& inode) REQUIRES(tree_mutex) {
  return inode.committed_name() != nullptr || (inode.is_old() && inode.attributes.links > 0);
}

WantedLocation wanted_location(const ChangeTree& tree, const Inode& inode, const ShipConditions& conditions)
    REQUIRES(tree_mutex) {
  if (inode.is_old() && !inode.change.is_edited) return {};
  if (inode.dir && inode.dir->sharding.shard_of != nullptr) return {inode.dir->sharding.shard_of};
  if (const Dentry* name = inode.committed_name()) {
    // An object store publishes each entry by itself. In a slot, a staged copy never has to be renamed, and
    // does no harm if its removal is lost in an outage.
    if (tree.options().target.is_object_store()) return {&tree.root()};
    const DirectoryState& parent = *name->directory->dir;
    if (!parent.properties.is_writable || parent.staged.is_directory_missing) return {&tree.root()};
    // A new entry inside a new directory is already hidden, so it is staged under its real name.
    const bool needs_slot = name->directory->is_old() || inode.is_old();
    return {name->directory, needs_slot ? "" : name->text};
  }
  if (const Inode* partner = tree.find(inode.hedge_partner())) return {partner->staging.location.directory};

  // A file that is open or temporary keeps the bytes that have already shipped. An open file without a name
  // ships only if scratch is full.
  const bool is_in_use =
      inode.is_file() && (inode.references.opens > 0 || inode.references.pins > 0 || inode.names != nullptr);
  const bool must_spill =
      conditions.is_scratch_full && inode.names == nullptr && has_unshipped_changes(inode);
  if (is_output(inode) || (is_in_use && (inode.staging.location || must_spill))) return {&tree.root()};
  return {};
}

bool is_staged_at(const Inode& inode, const WantedLocation& wanted, const ShipConditions& conditions)
    REQUIRES(tree_mutex) {
  const StagedLocation& location = inode.staging.location;
  if (!wanted.name.empty()) return location.directory == wanted.directory && location.name == wanted.name;
  const bool is_in_directory = location.directory == wanted.directory ||
                               location.directory->dir->sharding.shard_of == wanted.directory;
  return is_in_directory && is_slot_of(location.name, conditions.transaction);
}

// This is the rule for which of a file's bytes ship now. The scheduler has already applied the ship delay.
bool has_bytes_due(const Inode& inode, const ShipConditions& conditions) REQUIRES(tree_mutex) {
  if (!has_unshipped_changes(inode)) return false;
  const uint64_t local_bytes = inode.content ? inode.content->bytes(RangeLocation::local) : 0;
  if (conditions.is_scratch_full && local_bytes > 0) return true;
  if (!is_output(inode)) return inode.hedge_partner() != no_inode;
  return inode.references.writers == 0 || conditions.is_draining || inode.schedule.is_flush_due ||
         local_bytes >= conditions.flush_bytes;
}

bool needs_transfer(const Inode& inode, const ShipConditions& conditions) REQUIRES(tree_mutex) {
  if (inode.is_file()) return has_bytes_due(inode, conditions);
  const bool is_stale = inode.staging.is_stale && !inode.is_old() && !inode.dirty_attributes().empty();
  if (!inode.dir) return is_stale;
  if (inode.dir->staged.is_directory_missing) return false;
  if (inode.dir->staged.needs_sync && conditions.is_draining) return true;
  // A directory's times can wait until its last entry is staged. Its mode and group decide who may read the
  // entries, so they are set at once.
  return is_stale && !inode.defers_attributes() &&
         (conditions.is_draining || inode.change.dirty.permissions || inode.change.dirty.gid);
}

NextAction transfer_if_needed(const Inode& inode, const ShipConditions& conditions) REQUIRES(tree_mutex) {
  return {needs_transfer(inode, conditions) ? ShipStep::transfer : ShipStep::none};
}

NextAction action_to_reach(const ChangeTree& tree, const Inode& inode, const WantedLocation& wanted,
                           const ShipConditions& conditions) REQUIRES(tree_mutex) {
  Inode* directory = wanted.directory;
  const std::vector<InodeId>& shards = directory->dir->sharding.shards;
  if (!shards.empty() && !inode.dir) directory = &tree.get(shards[inode.id % shards.size()]);
  StagedLocation location{directory,
                          wanted.name.empty() ? slot_for(inode, conditions) : std::string(wanted.name)};
  if (!directory->is_old() && (!directory->staging.location || directory->staging.may_not_exist)) {
    return {ShipStep::wait_for_directory, std::move(location)};
  }
  const auto& occupants = directory->dir->staged.occupants;
  const auto occupant = occupants.find(location.name);
  if (occupant != occupants.end() && occupant->second != &inode) return {};
  if (!inode.staging.location) return {ShipStep::create, std::move(location)};
  if (inode.dir && is_staged_within(directory, inode))
    return {ShipStep::wait_for_renames, std::move(location)};
  return {ShipStep::rename, std::move(location)};
}

// A blocked entry may be staged under a name that another entry needs, so it first moves to a slot. Without
// this, a cycle of renames would deadlock: if the job swaps `a` and `b`, each would wait for the other's
// name.
NextAction or_vacate_name(NextAction action, const Inode& inode, const ShipConditions& conditions)
    REQUIRES(tree_mutex) {
  const StagedLocation& location = inode.staging.location;
  if (!location || action.step == ShipStep::rename || is_slot_of(location.name, conditions.transaction))
    return action;
  return {ShipStep::rename, {location.directory, slot_for(inode, conditions)}};
}

}  // namespace

bool has_unshipped_changes(const Inode& inode) {
  if (!inode.is_file()) return false;
  const StagingState& staging = inode.staging;
  return staging.is_stale || !staging.location || (inode.content && inode.content->has_unshipped()) ||
         (!staging.is_replacement && inode.will_be_replaced());
}

NextAction next_action(const ChangeTree& tree, const Inode& inode, const ShipConditions& conditions) {
  const StagingState& staging = inode.staging;
  // A step that failed may have taken effect, so it is resolved before anything else.
  if (staging.pending_rename) return {ShipStep::rename, *staging.pending_rename};
  if (staging.may_not_exist) return {ShipStep::remove, staging.location};

  if (inode.is_old() && inode.dir) return transfer_if_needed(inode, conditions);
  if (inode.has_lost_bytes() || stays_in_shared_directory(inode, conditions.transaction)) return {};

  const WantedLocation wanted = wanted_location(tree, inode, conditions);
  if (wanted.directory == nullptr) {
    if (!staging.location) return {};
    if (inode.dir && inode.dir->staged.count > 0) return or_vacate_name({}, inode, conditions);
    return {ShipStep::remove, staging.location};
  }
  if (staging.location && is_staged_at(inode, wanted, conditions))
    return transfer_if_needed(inode, conditions);
  if (!staging.location && inode.is_file() && !has_bytes_due(inode, conditions)) return {};
  return or_vacate_name(action_to_reach(tree, inode, wanted, conditions), inode, conditions);
}

}  // namespace canny
