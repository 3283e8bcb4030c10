#include "txn/snapshot/snapshot.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "txn/base/attributes.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/format/codec.hpp"
#include "txn/format/frame.hpp"
#include "txn/format/snapshot_records.hpp"

namespace canny {
namespace {

using namespace snapshot;

constexpr std::array<std::pair<RangeRecord::Kind, RangeLocation>, 5> range_kinds{
    {{RangeRecord::Kind::original, RangeLocation::original},
     {RangeRecord::Kind::local, RangeLocation::local},
     {RangeRecord::Kind::both, RangeLocation::both},
     {RangeRecord::Kind::staged, RangeLocation::staged},
     {RangeRecord::Kind::erased, RangeLocation::erased}}};

RangeRecord::Kind kind_of(RangeLocation where) {
  return std::ranges::find(range_kinds, where, &std::pair<RangeRecord::Kind, RangeLocation>::second)->first;
}

RangeLocation range_location_of(RangeRecord::Kind kind) {
  const auto* found =
      std::ranges::find(range_kinds, kind, &std::pair<RangeRecord::Kind, RangeLocation>::first);
  Decoder::require(found != range_kinds.end());
  return found->second;
}

ContentRecord content_of(const Inode& inode, const RangeSaver& save_range) REQUIRES(tree_mutex) {
  const FileContent& content = *inode.content;
  ContentRecord record{{},
                       content.pending_truncation,
                       inode.schedule.is_busy ? FileContent::unknown_size : content.staged_size};
  if (content.truncation_in_flight)
    record.cut = std::min(*content.truncation_in_flight, content.pending_truncation.value_or(UINT64_MAX));
  for (const FileRange& range : content.all()) {
    // An old file that will be replaced reads its remaining bytes from the original on the target. The target
    // may be unreachable, so the snapshot refers to those bytes and does not copy them.
    const bool is_original = range.location == RangeLocation::local && inode.is_old() &&
                             range.block->is_external() && !range.block->is_in_job_file();
    uint64_t offset = range.offset;
    for (Block::Address& address :
         range.block && !is_original ? save_range(range) : std::vector<Block::Address>{}) {
      record.ranges.push_back({offset, kind_of(range.location), address.segment, address.offset,
                               address.length, std::move(address.bytes), std::move(address.checksums),
                               address.bytes_before, address.bytes_after});
      offset += address.length;
    }
    if (offset > range.offset || (range.location == RangeLocation::local && !is_original)) continue;
    const RangeLocation where =
        range.location == RangeLocation::both ? RangeLocation::staged : range.location;
    record.ranges.push_back({.offset = range.offset,
                             .kind = kind_of(is_original ? RangeLocation::original : where),
                             .length = range.length});
  }
  return record;
}

MoveRecord move_record_of(const Inode& inode) REQUIRES(tree_mutex) {
  const StagingState& staging = inode.staging;
  MoveRecord record{.id = inode.id, .may_not_exist = staging.may_not_exist};
  if (staging.location) record.location = {staging.location.directory->id, staging.location.name};
  if (staging.pending_rename)
    record.pending_rename = {staging.pending_rename->directory->id, staging.pending_rename->name};
  return record;
}

void apply_move(MoveRecord staged_move, InodeRecord& record) {
  record.location = std::move(staged_move.location);
  record.pending_rename = std::move(staged_move.pending_rename);
  record.staging.may_not_exist = staged_move.may_not_exist;
}

// canny cannot know which attributes a worker has set or synced, if the worker was busy with the inode during
// the snapshot or after it. So they must be set and synced again.
void mark_attributes_stale(InodeRecord& record) {
  record.staging.is_stale = true;
  record.staging.is_replacement = false;
  if (record.dir) record.dir->needs_sync = true;
}

// Returns a record with the fields that do not refer to other inodes.
InodeRecord plain_fields_of(const Inode& inode) REQUIRES(tree_mutex) {
  const StagingState& staging = inode.staging;
  const DirtyAttributes& dirty = inode.change.dirty;
  InodeRecord record{.id = inode.id,
                     .attributes = inode.attributes,
                     .staging = {staging.may_not_exist, staging.is_stale, staging.is_replacement,
                                 inode.transfer_stats.was_hedged, inode.transfer_stats.shipped_at_ms,
                                 inode.transfer_stats.transfer_time},
                     .close_order = inode.change.close_order,
                     .creation_mode = inode.change.creation_mode,
                     .dirty = {dirty.permissions, dirty.uid, dirty.gid, dirty.accessed, dirty.modified},
                     .is_edited = inode.change.is_edited,
                     .was_overwritten = inode.change.was_overwritten,
                     .is_direct = inode.change.is_direct,
                     .is_revalidated = inode.original.is_revalidated};
  if (inode.original.attributes) record.original_attributes = *inode.original.attributes;
  if (const DirectoryState* dir = inode.dir.get()) {
    record.dir = {dir->properties.is_probed,
                  dir->properties.is_writable,
                  dir->properties.has_default_acl,
                  dir->properties.sets_group,
                  dir->properties.sets_acl,
                  dir->staged.needs_sync,
                  dir->properties.inherited_permissions};
  }
  if (inode.rare) record.rare = {inode.rare->link_text, inode.rare->xattrs, inode.rare->xattr_changes};
  if (inode.rare && inode.rare->first_seen) record.rare->first_seen = *inode.rare->first_seen;
  if (inode.schedule.is_busy) mark_attributes_stale(record);
  return record;
}

void restore_plain_fields(InodeRecord& record, Inode& inode) REQUIRES(tree_mutex) {
  Decoder::require(record.attributes.is_directory() == record.dir.has_value());
  inode.attributes = record.attributes;
  if (record.original_attributes)
    inode.original.attributes = std::make_unique<Attributes>(*record.original_attributes);
  if (const auto& dir = record.dir) {
    inode.dir = std::make_unique<DirectoryState>();
    inode.dir->properties = {.is_probed = dir->is_probed,
                             .is_writable = dir->is_writable,
                             .has_default_acl = dir->has_default_acl,
                             .inherited_permissions = dir->inherited_permissions,
                             .sets_group = dir->sets_group,
                             .sets_acl = dir->sets_acl};
    inode.dir->staged.needs_sync = dir->needs_sync;
  }
  if (record.rare) {
    inode.rare_fields().link_text = std::move(record.rare->link_text);
    inode.rare_fields().xattrs = std::move(record.rare->xattrs);
    inode.rare_fields().xattr_changes = std::move(record.rare->xattr_changes);
    if (record.rare->first_seen)
      inode.rare_fields().first_seen = std::make_shared<Attributes>(*record.rare->first_seen);
  }
  const StagingRecord& staging = record.staging;
  inode.staging = {.may_not_exist = staging.may_not_exist,
                   .is_stale = staging.is_stale,
                   .is_replacement = staging.is_replacement};
  inode.transfer_stats = {.transfer_time = staging.transfer_time,
                          .shipped_at_ms = staging.shipped_at_ms,
                          .was_hedged = staging.was_hedged};
  inode.change.close_order = record.close_order;
  inode.change.creation_mode = record.creation_mode;
  const DirtyAttributesRecord& dirty = record.dirty;
  inode.change.dirty = {dirty.permissions, dirty.uid, dirty.gid, dirty.accessed, dirty.modified};
  inode.change.is_edited = record.is_edited;
  inode.change.was_overwritten = record.was_overwritten;
  inode.change.is_direct = record.is_direct;
  inode.original.is_revalidated = record.is_revalidated;
}

InodeRecord record_of(const Inode& inode, const RangeSaver& save_range) REQUIRES(tree_mutex) {
  const auto name_record = [](const Dentry& name, const Inode& other) REQUIRES(tree_mutex) {
    return DentryRecord{other.id,     std::string(name.text), name.is_original,
                        name.is_temp, name.is_recursive,      name.inode->original.dentry == &name};
  };
  InodeRecord record = plain_fields_of(inode);
  for (const Dentry* name = inode.names; name != nullptr; name = name->next)
    record.names.push_back(name_record(*name, *name->directory));
  if (inode.dir) {
    for (const auto& [text, name] : inode.dir->removed)
      record.removed.push_back(name_record(name, *name.inode));
    if (inode.dir->sharding.shard_of != nullptr) record.shard_of = inode.dir->sharding.shard_of->id;
  }
  apply_move(move_record_of(inode), record);
  const bool is_output = inode.committed_name() != nullptr || inode.is_old();
  if (inode.content && is_output) record.content = content_of(inode, save_range);
  return record;
}

Inode& directory_in(const ChangeTree& tree, InodeId id) REQUIRES(tree_mutex) {
  Decoder::require(tree.find(id) != nullptr && tree.get(id).dir);
  return tree.get(id);
}

void restore_name(ChangeTree& tree, Inode& directory, Inode& inode, const DentryRecord& record,
                  bool is_removed) REQUIRES(tree_mutex) {
  Decoder::require(is_path_component(record.text) && (!record.is_original || inode.original.attributes));
  Dentry& name = record.is_original ? tree.add_old_name(directory, record.text, inode, is_removed)
                                    : tree.add_name(directory, record.text, inode);
  name.is_temp = record.is_temp;
  name.is_recursive = record.is_recursive;
  if (record.is_original_dentry) inode.original.dentry = &name;
}

StagedLocation restore_location(const ChangeTree& tree, Inode& inode, const StagedLocationRecord& record)
    REQUIRES(tree_mutex) {
  Decoder::require(is_path_component(record.name));
  Inode& directory = directory_in(tree, record.directory);
  ++directory.dir->staged.count;
  directory.dir->staged.occupants[record.name] = &inode;
  return {&directory, record.name};
}

// Restores the fields that refer to other inodes or to blocks in scratch.
void restore_references(ChangeTree& tree, Scratch& scratch, Inode& inode, const InodeRecord& record)
    REQUIRES(tree_mutex) {
  // The tree inserts each further name just after the first one, so those names are added in reverse order.
  for (size_t i = 0; i < record.names.size(); ++i) {
    const DentryRecord& name = record.names[i == 0 ? 0 : record.names.size() - i];
    restore_name(tree, directory_in(tree, name.other), inode, name, false);
  }
  if (record.location) inode.staging.location = restore_location(tree, inode, *record.location);
  if (record.pending_rename)
    inode.staging.pending_rename =
        std::make_unique<StagedLocation>(restore_location(tree, inode, *record.pending_rename));
  if (record.shard_of != no_inode)
    directory_in(tree, inode.id).dir->sharding.shard_of = &directory_in(tree, record.shard_of);
  if (!record.content) return;
  inode.content = std::make_unique<FileContent>();
  for (const RangeRecord& range : record.content->ranges) {
    const RangeLocation where = range_location_of(range.kind);
    BlockRef block;
    if (where == RangeLocation::local || where == RangeLocation::both) {
      block = scratch.restore({range.segment, range.segment_offset, range.length, range.bytes,
                               range.checksums, range.bytes_before, range.bytes_after});
    }
    inode.content->assign({{range.offset, range.length}, where, block, range.bytes_before});
  }
  inode.content->pending_truncation = record.content->cut;
  inode.content->staged_size = record.content->staged_size;
}

}  // namespace

std::string encode_move(const Inode& inode) {
  std::string bytes;
  append_frame(bytes, move_record, move_record_of(inode));
  return bytes;
}

std::string encode_snapshot(const ChangeTree& tree, const SnapshotLabel& label, const RangeSaver& save_range,
                            const std::function<bool(const Inode&)>& is_wanted) {
  std::string bytes = signature_of(file_kind);
  append_frame(bytes, start_record,
               StartRecord{std::string(label.transaction), tree.next_id(), tree.started, label.abandoned_by});
  tree.for_each([&](const Inode& inode) REQUIRES(tree_mutex) {
    if (!is_wanted || is_wanted(inode)) append_frame(bytes, inode_record, record_of(inode, save_range));
  });
  append_frame(bytes, end_record, 0);
  return bytes;
}

void decode_snapshot(std::string_view bytes, std::string_view transaction, ChangeTree& tree,
                     Scratch& scratch) {
  const unsigned version = version_of(file_kind, bytes);
  Decoder::require(version != 0);
  bytes.remove_prefix(signature_of(file_kind, version).size());
  const auto next_frame = [&] {
    const std::optional<Frame> frame = read_frame(bytes);
    Decoder::require(frame.has_value());
    bytes.remove_prefix(frame->size());
    return *frame;
  };
  const auto start = Decoder(next_frame().payload, version).take<StartRecord>();
  Decoder::require(start.transaction == transaction && start.next_id <= INT64_MAX);
  tree.reserve_ids_below(start.next_id);

  tree.started = start.started;
  std::vector<std::pair<Inode*, InodeRecord>> records;
  for (Frame frame = next_frame(); frame.type != end_record; frame = next_frame()) {
    if (frame.type != inode_record) {
      skip_unknown(frame);
      continue;
    }
    auto record = Decoder(frame.payload, version).take<InodeRecord>();
    Decoder::require(record.id >= root_inode && record.id < start.next_id);
    Decoder::require(records.empty() || record.id > records.back().second.id);
    Inode& inode = record.id == root_inode ? tree.root() : tree.add_inode(0, record.id);
    records.emplace_back(&inode, std::move(record));
  }
  // canny syncs a move record before it begins the move. So a move whose record is incomplete was never
  // begun.
  for (; const std::optional<Frame> frame = read_frame(bytes); bytes.remove_prefix(frame->size())) {
    if (frame->type != move_record) {
      skip_unknown(*frame);
      continue;
    }
    auto staged_move = Decoder(frame->payload, version).take<MoveRecord>();
    const auto found = std::ranges::lower_bound(records, staged_move.id, {},
                                                [](const auto& each) { return each.second.id; });
    Decoder::require(found != records.end() && found->second.id == staged_move.id);
    apply_move(std::move(staged_move), found->second);
    mark_attributes_stale(found->second);
  }
  for (auto& [inode, record] : records) restore_plain_fields(record, *inode);
  tree.root().dir->manifest.is_logged = tree.root().dir->manifest.may_hold_slots = true;
  for (auto& [inode, record] : records) restore_references(tree, scratch, *inode, record);
  for (auto& [inode, record] : records) {
    for (const DentryRecord& name : record.removed)
      restore_name(tree, directory_in(tree, inode->id), tree.get(name.other), name, true);
  }
  tree.for_each([&](Inode& inode) REQUIRES(tree_mutex) { tree.update_totals(inode); });
}

}  // namespace canny
