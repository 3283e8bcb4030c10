#include "txn/stall/snapshot.hpp"

#include "txn/base/names.hpp"
#include "txn/manifest/frame.hpp"

namespace canny {
namespace {

constexpr std::string_view signature = "canny snapshot 1\n";
enum RecordType : uint8_t { start_record = 'T', node_record = 'N', end_record = 'E' };

}  // namespace

namespace snapshot {

struct Start {
  std::string transaction;
  NodeId next_id = no_node;
};

struct NameRecord {
  NodeId other = no_node;  // its directory; or, in a list of those that are gone, its node
  std::string text;
  bool on_disk = false;
  bool is_temp = false;
  bool unseen = false;
  bool is_origin = false;
};

struct PlaceRecord {
  NodeId directory = no_node;
  std::string name;
};

struct RangeRecord {
  uint64_t offset = 0;
  Where where = Where::local;
  Block::Address address;
};

struct ContentRecord {
  std::vector<RangeRecord> ranges;
  std::optional<uint64_t> cut;
  uint64_t staged_size = 0;
};

// What follows a node's plain fields.
struct NodeRecord {
  std::vector<NameRecord> names;
  std::vector<NameRecord> gone;
  std::optional<PlaceRecord> place;
  std::optional<PlaceRecord> destination;
  std::optional<ContentRecord> content;
  NodeId pen_of = no_node;
};

auto members(MaybeConst<Start> auto& v) { return std::tie(v.transaction, v.next_id); }
auto members(MaybeConst<NameRecord> auto& v) {
  return std::tie(v.other, v.text, v.on_disk, v.is_temp, v.unseen, v.is_origin);
}
auto members(MaybeConst<PlaceRecord> auto& v) { return std::tie(v.directory, v.name); }
auto members(MaybeConst<RangeRecord> auto& v) {
  return std::tie(v.offset, v.where, v.address.segment, v.address.offset, v.address.length, v.address.bytes);
}
auto members(MaybeConst<ContentRecord> auto& v) { return std::tie(v.ranges, v.cut, v.staged_size); }
auto members(MaybeConst<NodeRecord> auto& v) {
  return std::tie(v.names, v.gone, v.place, v.destination, v.content, v.pen_of);
}

}  // namespace snapshot

auto members(MaybeConst<Wanted> auto& v) {
  return std::tie(v.permissions, v.uid, v.gid, v.accessed, v.modified);
}
auto members(MaybeConst<Extras> auto& v) { return std::tie(v.link_text, v.xattrs, v.xattr_changes); }
auto members(MaybeConst<Folder> auto& v) {
  return std::tie(v.is_probed, v.is_writable, v.has_default_acl, v.sets_group, v.sets_acl, v.needs_sync);
}
auto members(MaybeConst<Staging> auto& v) {
  return std::tie(v.is_unsure, v.is_stale, v.is_replacement, v.was_hedged, v.shipped_at_ms, v.transfer_time);
}
auto members(MaybeConst<Node> auto& v) {
  return std::tie(v.id, v.attributes, v.seen, v.folder, v.extras, v.staging, v.closed_as, v.creation_mode,
                  v.wanted, v.is_edited, v.was_overwritten, v.is_direct);
}

namespace {

using namespace snapshot;

ContentRecord record_of(const Content& content, const Shelver& shelve) {
  ContentRecord record{{}, content.cut, content.staged_size};
  for (const Range& range : content.all()) {
    if (range.where != Where::local) {
      record.ranges.push_back(
          {range.offset, range.where == Where::both ? Where::staged : range.where, {.length = range.length}});
      continue;
    }
    uint64_t offset = range.offset;
    for (Block::Address& address : shelve(range)) {
      offset +=
          record.ranges.emplace_back(RangeRecord{offset, Where::local, std::move(address)}).address.length;
    }
  }
  return record;
}

NodeRecord record_of(const Node& node, const Shelver& shelve) {
  const auto name_record = [](const Name& name, const Node& other) {
    return NameRecord{other.id,    std::string(name.text),    name.on_disk, name.is_temp,
                      name.unseen, name.node->origin == &name};
  };
  NodeRecord record;
  for (const Name* name = node.names; name != nullptr; name = name->next)
    record.names.push_back(name_record(*name, *name->directory));
  if (node.folder) {
    for (const auto& [text, name] : node.folder->gone) record.gone.push_back(name_record(name, *name.node));
    if (node.folder->pen_of != nullptr) record.pen_of = node.folder->pen_of->id;
  }
  const Staging& staging = node.staging;
  if (staging.place) record.place = {staging.place.directory->id, staging.place.name};
  if (staging.destination)
    record.destination = {staging.destination->directory->id, staging.destination->name};
  const bool is_output = node.lasting_name() != nullptr || node.is_old();
  if (node.content && is_output) record.content = record_of(*node.content, shelve);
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
    Decoder::require(range.where <= Where::erased);
    const BlockRef block = range.where == Where::local ? scratch.restore(range.address) : nullptr;
    node.content->assign({{range.offset, range.address.length}, range.where, block});
  }
  node.content->cut = record.content->cut;
  node.content->staged_size = record.content->staged_size;
}

}  // namespace

std::string encode_snapshot(const ChangeTree& tree, std::string_view transaction, const Shelver& shelve,
                            const std::function<bool(const Node&)>& is_wanted) {
  std::string bytes(signature);
  append_frame(bytes, start_record, Start{std::string(transaction), tree.next_id()});
  tree.for_each([&](const Node& node) {
    if (is_wanted && !is_wanted(node)) return;
    const size_t start = bytes.size();
    bytes.append(frame_header_size, '\0');
    Encoder(bytes).put(node);
    Encoder(bytes).put(record_of(node, shelve));
    close_frame(bytes, start, node_record);
  });
  append_frame(bytes, end_record, 0);
  return bytes;
}

void decode_snapshot(std::string_view bytes, std::string_view transaction, ChangeTree& tree,
                     Scratch& scratch) {
  Decoder::require(bytes.starts_with(signature));
  bytes.remove_prefix(signature.size());
  const auto next_frame = [&] {
    const std::optional<Frame> frame = read_frame(bytes);
    Decoder::require(frame.has_value());
    bytes.remove_prefix(frame->size());
    return *frame;
  };
  const auto start = Decoder(next_frame().payload).take<Start>();
  Decoder::require(start.transaction == transaction && start.next_id <= UINT32_MAX);
  while (tree.next_id() < start.next_id) tree.reserve_id();

  std::vector<std::pair<Node*, NodeRecord>> records;
  for (Frame frame = next_frame(); frame.type != end_record; frame = next_frame()) {
    const auto id = Decoder(frame.payload).take<NodeId>();
    Decoder::require(id >= root_node && id < start.next_id);
    Node& node = id == root_node ? tree.root() : tree.add_node(0, id);
    Decoder payload(frame.payload);
    payload.get(node);
    Decoder::require(node.is_directory() == (node.folder != nullptr));
    records.emplace_back(&node, payload.take<NodeRecord>());
  }
  tree.root().folder->is_logged = tree.root().folder->is_announced = true;
  for (auto& [node, record] : records) restore_links(tree, scratch, *node, record);
  for (auto& [node, record] : records) {
    for (const NameRecord& name : record.gone)
      restore_name(tree, directory_in(tree, node->id), tree.get(name.other), name, true);
  }
  tree.for_each([&](Node& node) { tree.recount(node); });
}

}  // namespace canny
