#include "txn/stall/snapshot.hpp"

#include "txn/base/names.hpp"
#include "txn/stall/snapshot_records.hpp"

namespace canny {
namespace {

using namespace snapshot;

constexpr std::array<std::pair<RangeRecord::Kind, Where>, 5> range_kinds{
    {{RangeRecord::Kind::original, Where::original},
     {RangeRecord::Kind::local, Where::local},
     {RangeRecord::Kind::both, Where::both},
     {RangeRecord::Kind::staged, Where::staged},
     {RangeRecord::Kind::erased, Where::erased}}};

RangeRecord::Kind kind_of(Where where) {
  return std::ranges::find(range_kinds, where, &std::pair<RangeRecord::Kind, Where>::second)->first;
}

Where where_of(RangeRecord::Kind kind) {
  const auto* found = std::ranges::find(range_kinds, kind, &std::pair<RangeRecord::Kind, Where>::first);
  Decoder::require(found != range_kinds.end());
  return found->second;
}

ContentRecord content_of(const Node& node, const Shelver& shelve) {
  const Content& content = *node.content;
  ContentRecord record{{}, content.cut, node.staging.is_busy ? Content::unknown_size : content.staged_size};
  if (content.cut_in_flight) record.cut = std::min(*content.cut_in_flight, content.cut.value_or(UINT64_MAX));
  for (const Range& range : content.all()) {
    // The rest of an old file that is to be replaced is borrowed from the target, which may be out of reach.
    const bool is_original = range.where == Where::local && node.is_old() && range.block->is_borrowed();
    uint64_t offset = range.offset;
    for (Block::Address& address :
         range.block && !is_original ? shelve(range) : std::vector<Block::Address>{}) {
      record.ranges.push_back({offset, kind_of(range.where), address.segment, address.offset, address.length,
                               std::move(address.bytes), std::move(address.checksums), address.bytes_before,
                               address.bytes_after});
      offset += address.length;
    }
    if (offset > range.offset || (range.where == Where::local && !is_original)) continue;
    const Where where = range.where == Where::both ? Where::staged : range.where;
    record.ranges.push_back({.offset = range.offset,
                             .kind = kind_of(is_original ? Where::original : where),
                             .length = range.length});
  }
  return record;
}

StepRecord step_of(const Node& node) {
  const Staging& staging = node.staging;
  StepRecord record{.id = node.id, .is_unsure = staging.is_unsure};
  if (staging.place) record.place = {staging.place.directory->id, staging.place.name};
  if (staging.destination)
    record.destination = {staging.destination->directory->id, staging.destination->name};
  return record;
}

void apply_step(StepRecord step, NodeRecord& record) {
  record.place = std::move(step.place);
  record.destination = std::move(step.destination);
  record.staging.is_unsure = step.is_unsure;
}

// What a step in flight, or one after the snapshot, has set or synced is not known.
void doubt_attributes(NodeRecord& record) {
  record.staging.is_stale = true;
  record.staging.is_replacement = false;
  if (record.folder) record.folder->needs_sync = true;
}

// The fields that refer to no other node.
NodeRecord plain_fields_of(const Node& node) {
  const Staging& staging = node.staging;
  const Wanted& wanted = node.wanted;
  NodeRecord record{.id = node.id,
                    .attributes = node.attributes,
                    .staging = {staging.is_unsure, staging.is_stale, staging.is_replacement,
                                staging.was_hedged, staging.shipped_at_ms, staging.transfer_time},
                    .closed_as = node.closed_as,
                    .creation_mode = node.creation_mode,
                    .wanted = {wanted.permissions, wanted.uid, wanted.gid, wanted.accessed, wanted.modified},
                    .is_edited = node.is_edited,
                    .was_overwritten = node.was_overwritten,
                    .is_direct = node.is_direct,
                    .is_revalidated = node.is_revalidated};
  if (node.seen) record.seen = *node.seen;
  if (const Folder* folder = node.folder.get()) {
    record.folder = {folder->is_probed, folder->is_writable, folder->has_default_acl,      folder->sets_group,
                     folder->sets_acl,  folder->needs_sync,  folder->inherited_permissions};
  }
  if (node.extras) record.extras = {node.extras->link_text, node.extras->xattrs, node.extras->xattr_changes};
  if (node.extras && node.extras->first_seen) record.extras->first_seen = *node.extras->first_seen;
  if (staging.is_busy) doubt_attributes(record);
  return record;
}

void restore_plain_fields(NodeRecord& record, Node& node) {
  Decoder::require(record.attributes.is_directory() == record.folder.has_value());
  node.attributes = record.attributes;
  if (record.seen) node.seen = std::make_unique<Attributes>(*record.seen);
  if (const auto& folder = record.folder) {
    node.folder = std::make_unique<Folder>(Folder{.is_probed = folder->is_probed,
                                                  .is_writable = folder->is_writable,
                                                  .has_default_acl = folder->has_default_acl,
                                                  .inherited_permissions = folder->inherited_permissions,
                                                  .sets_group = folder->sets_group,
                                                  .sets_acl = folder->sets_acl,
                                                  .needs_sync = folder->needs_sync});
  }
  if (record.extras) {
    node.extra().link_text = std::move(record.extras->link_text);
    node.extra().xattrs = std::move(record.extras->xattrs);
    node.extra().xattr_changes = std::move(record.extras->xattr_changes);
    if (record.extras->first_seen)
      node.extra().first_seen = std::make_shared<Attributes>(*record.extras->first_seen);
  }
  const StagingRecord& staging = record.staging;
  node.staging = {.is_unsure = staging.is_unsure,
                  .is_stale = staging.is_stale,
                  .is_replacement = staging.is_replacement,
                  .was_hedged = staging.was_hedged,
                  .shipped_at_ms = staging.shipped_at_ms,
                  .transfer_time = staging.transfer_time};
  node.closed_as = record.closed_as;
  node.creation_mode = record.creation_mode;
  const WantedRecord& wanted = record.wanted;
  node.wanted = {wanted.permissions, wanted.uid, wanted.gid, wanted.accessed, wanted.modified};
  node.is_edited = record.is_edited;
  node.was_overwritten = record.was_overwritten;
  node.is_direct = record.is_direct;
  node.is_revalidated = record.is_revalidated;
}

NodeRecord record_of(const Node& node, const Shelver& shelve) {
  const auto name_record = [](const Name& name, const Node& other) {
    return NameRecord{other.id,    std::string(name.text),    name.on_disk, name.is_temp,
                      name.unseen, name.node->origin == &name};
  };
  NodeRecord record = plain_fields_of(node);
  for (const Name* name = node.names; name != nullptr; name = name->next)
    record.names.push_back(name_record(*name, *name->directory));
  if (node.folder) {
    for (const auto& [text, name] : node.folder->gone) record.gone.push_back(name_record(name, *name.node));
    if (node.folder->pen_of != nullptr) record.pen_of = node.folder->pen_of->id;
  }
  apply_step(step_of(node), record);
  const bool is_output = node.lasting_name() != nullptr || node.is_old();
  if (node.content && is_output) record.content = content_of(node, shelve);
  return record;
}

Node& directory_in(const ChangeTree& tree, NodeId id) {
  Decoder::require(tree.find(id) != nullptr && tree.get(id).folder);
  return tree.get(id);
}

void restore_name(ChangeTree& tree, Node& directory, Node& node, const NameRecord& record, bool is_gone) {
  Decoder::require(is_plain_name(record.text) && (!record.on_disk || node.seen));
  Name& name = record.on_disk ? ChangeTree::add_old_name(directory, record.text, node, is_gone)
                              : tree.add_name(directory, record.text, node);
  name.is_temp = record.is_temp;
  name.unseen = record.unseen;
  if (record.is_origin) node.origin = &name;
}

StagedPlace restore_place(const ChangeTree& tree, Node& node, const PlaceRecord& record) {
  Decoder::require(is_plain_name(record.name));
  Node& directory = directory_in(tree, record.directory);
  ++directory.folder->staged_count;
  directory.folder->occupants[record.name] = &node;
  return {&directory, record.name};
}

void restore_links(ChangeTree& tree, Scratch& scratch, Node& node, const NodeRecord& record) {
  // Each later name goes in just after the first.
  for (size_t i = 0; i < record.names.size(); ++i) {
    const NameRecord& name = record.names[i == 0 ? 0 : record.names.size() - i];
    restore_name(tree, directory_in(tree, name.other), node, name, false);
  }
  if (record.place) node.staging.place = restore_place(tree, node, *record.place);
  if (record.destination)
    node.staging.destination = std::make_unique<StagedPlace>(restore_place(tree, node, *record.destination));
  if (record.pen_of != no_node)
    directory_in(tree, node.id).folder->pen_of = &directory_in(tree, record.pen_of);
  if (!record.content) return;
  node.content = std::make_unique<Content>();
  for (const RangeRecord& range : record.content->ranges) {
    const Where where = where_of(range.kind);
    BlockRef block;
    if (where == Where::local || where == Where::both) {
      block = scratch.restore({range.segment, range.segment_offset, range.length, range.bytes,
                               range.checksums, range.bytes_before, range.bytes_after});
    }
    node.content->assign({{range.offset, range.length}, where, block, range.bytes_before});
  }
  node.content->cut = record.content->cut;
  node.content->staged_size = record.content->staged_size;
}

}  // namespace

std::string encode_step(const Node& node) {
  std::string bytes;
  append_frame(bytes, step_record, step_of(node));
  return bytes;
}

std::string decode_abandoned_by(std::string_view bytes) {
  const std::string signature = signature_of(file_kind);
  const auto frame = bytes.starts_with(signature) ? read_frame(bytes.substr(signature.size())) : std::nullopt;
  return frame ? Decoder(frame->payload, format_version).take<StartRecord>().abandoned_by : "";
}

std::string encode_snapshot(const ChangeTree& tree, const SnapshotLabel& label, const Shelver& shelve,
                            const std::function<bool(const Node&)>& is_wanted) {
  std::string bytes = signature_of(file_kind);
  append_frame(bytes, start_record,
               StartRecord{std::string(label.transaction), tree.next_id(), tree.started, label.abandoned_by});
  tree.for_each([&](const Node& node) {
    if (!is_wanted || is_wanted(node)) append_frame(bytes, node_record, record_of(node, shelve));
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
  Decoder::require(start.transaction == transaction && start.next_id <= UINT32_MAX);
  while (tree.next_id() < start.next_id) tree.reserve_id();

  tree.started = start.started;
  std::vector<std::pair<Node*, NodeRecord>> records;
  for (Frame frame = next_frame(); frame.type != end_record; frame = next_frame()) {
    if (frame.type != node_record) {
      skip_unknown(frame);
      continue;
    }
    auto record = Decoder(frame.payload, version).take<NodeRecord>();
    Decoder::require(record.id >= root_node && record.id < start.next_id);
    Decoder::require(records.empty() || record.id > records.back().second.id);
    Node& node = record.id == root_node ? tree.root() : tree.add_node(0, record.id);
    records.emplace_back(&node, std::move(record));
  }
  // A step whose record is cut short was never begun.
  for (; const std::optional<Frame> frame = read_frame(bytes); bytes.remove_prefix(frame->size())) {
    if (frame->type != step_record) {
      skip_unknown(*frame);
      continue;
    }
    auto step = Decoder(frame->payload, version).take<StepRecord>();
    const auto found =
        std::ranges::lower_bound(records, step.id, {}, [](const auto& each) { return each.second.id; });
    Decoder::require(found != records.end() && found->second.id == step.id);
    apply_step(std::move(step), found->second);
    doubt_attributes(found->second);
  }
  for (auto& [node, record] : records) restore_plain_fields(record, *node);
  tree.root().folder->is_logged = tree.root().folder->is_announced = true;
  for (auto& [node, record] : records) restore_links(tree, scratch, *node, record);
  for (auto& [node, record] : records) {
    for (const NameRecord& name : record.gone)
      restore_name(tree, directory_in(tree, node->id), tree.get(name.other), name, true);
  }
  tree.for_each([&](Node& node) { tree.recount(node); });
}

}  // namespace canny
