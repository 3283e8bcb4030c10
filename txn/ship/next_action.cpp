#include "txn/ship/next_action.hpp"

#include "txn/base/names.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny {
namespace {

// Where a staged copy belongs.
struct Home {
  Inode* directory = nullptr;  // null if there should be none
  std::string_view name;       // empty for a slot
};

// Other names of an old file may lie where the writer never looked.
bool is_output(const Inode& inode) {
  return inode.committed_name() != nullptr || (inode.is_old() && inode.attributes.links > 0);
}

Home home_of(const ChangeTree& tree, const Inode& inode, const ShipperState& mood) {
  if (inode.is_old() && !inode.change.is_edited) return {};
  if (inode.dir && inode.dir->sharding.shard_of != nullptr) return {inode.dir->sharding.shard_of};
  if (const Dentry* name = inode.committed_name()) {
    if (!name->directory->dir->properties.is_writable || name->directory->dir->staged.is_directory_missing)
      return {&tree.root()};
    return {name->directory, name->directory->is_old() || inode.is_old() ? "" : name->text};
  }
  if (const Inode* rival = tree.find(inode.hedge_partner())) return {rival->staging.location.directory};
  // A file that is open or temp keeps what has shipped of it, and one without a name spills if it must.
  const bool is_in_use =
      inode.is_file() && (inode.references.opens > 0 || inode.references.pins > 0 || inode.names != nullptr);
  const bool spills = mood.is_short_of_room && inode.names == nullptr && has_unshipped_changes(inode);
  if (is_output(inode) || (is_in_use && (inode.staging.location || spills))) return {&tree.root()};
  return {};
}

bool is_at(const Inode& inode, const Home& home, const ShipperState& mood) {
  const StagedLocation& place = inode.staging.location;
  if (!home.name.empty()) return place.directory == home.directory && place.name == home.name;
  return (place.directory == home.directory || place.directory->dir->sharding.shard_of == home.directory) &&
         is_slot_of(place.name, mood.transaction);
}

bool has_bytes_due(const Inode& inode, const ShipperState& mood) {
  if (!has_unshipped_changes(inode)) return false;
  const uint64_t local = inode.content ? inode.content->bytes(RangeLocation::local) : 0;
  if (mood.is_short_of_room && local > 0) return true;
  if (!is_output(inode)) return inode.hedge_partner() != no_inode;
  return inode.references.writers == 0 || mood.is_draining || inode.schedule.is_flush_due ||
         local >= mood.enough_bytes;
}

bool needs_fill(const Inode& inode, const ShipperState& mood) {
  if (inode.is_file()) return has_bytes_due(inode, mood);
  const bool is_stale = inode.staging.is_stale && !inode.is_old() && !inode.dirty_attributes().empty();
  if (!inode.dir) return is_stale;
  if (inode.dir->staged.is_directory_missing) return false;
  if (inode.dir->staged.needs_sync && mood.is_draining) return true;
  // A directory's times can wait for its last entry, but who may look inside cannot.
  return is_stale && !inode.defers_attributes() &&
         (mood.is_draining || inode.change.dirty.permissions || inode.change.dirty.gid);
}

NextAction order_to_reach(const ChangeTree& tree, const Inode& inode, const Home& home,
                          const ShipperState& mood) {
  Inode* directory = home.directory;
  const std::vector<InodeId>& shards = directory->dir->sharding.shards;
  if (!shards.empty() && !inode.dir) directory = &tree.get(shards[inode.id % shards.size()]);

  StagedLocation place{directory, home.name.empty() ? slot_name(mood.transaction, mood.first_slot + inode.id)
                                                    : std::string(home.name)};
  if (!directory->is_old() && (!directory->staging.location || directory->staging.may_not_exist)) {
    return {Step::await_directory, std::move(place)};
  }
  const auto occupant = directory->dir->staged.occupants.find(place.name);
  if (occupant != directory->dir->staged.occupants.end() && occupant->second != &inode) return {};
  if (!inode.staging.location) return {Step::create, std::move(place)};
  return {inode.dir && is_staged_within(directory, inode) ? Step::await_moves : Step::move, std::move(place)};
}

// One that has to wait under a name that is no longer its own steps aside, or a swap would never end.
NextAction or_step_aside(NextAction order, const Inode& inode, const ShipperState& mood) {
  const StagedLocation& place = inode.staging.location;
  if (!place || order.step == Step::move || is_slot_of(place.name, mood.transaction)) return order;
  return {Step::move, {place.directory, slot_name(mood.transaction, mood.first_slot + inode.id)}};
}

}  // namespace

bool has_unshipped_changes(const Inode& inode) {
  if (!inode.is_file()) return false;
  const StagingState& staging = inode.staging;
  return staging.is_stale || !staging.location || (inode.content && inode.content->has_unshipped()) ||
         (!staging.is_replacement && inode.will_be_replaced());
}

NextAction next_action(const ChangeTree& tree, const Inode& inode, const ShipperState& mood) {
  const StagingState& staging = inode.staging;
  if (staging.pending_rename) return {Step::move, *staging.pending_rename};
  if (staging.may_not_exist) return {Step::remove, staging.location};
  if (inode.is_old() && inode.dir) return {needs_fill(inode, mood) ? Step::fill : Step::none};

  if (inode.has_lost_bytes()) return {};
  const Home home = home_of(tree, inode, mood);
  if (home.directory == nullptr) {
    if (!staging.location) return {};
    if (inode.dir && inode.dir->staged.count > 0) return or_step_aside({}, inode, mood);
    return {Step::remove, staging.location};
  }
  if (staging.location && is_at(inode, home, mood))
    return {needs_fill(inode, mood) ? Step::fill : Step::none};
  if (!staging.location && inode.is_file() && !has_bytes_due(inode, mood)) return {};
  return or_step_aside(order_to_reach(tree, inode, home, mood), inode, mood);
}

}  // namespace canny
