#include "txn/s3/staging/staged_tree.hpp"

#include <algorithm>

#include "txn/base/hidden_names.hpp"
#include "txn/format/codec.hpp"

namespace canny::s3 {
namespace {

constexpr uint64_t max_file_size = INT64_MAX;

auto first_ending_after(const std::map<uint64_t, DataExtent>& extents, uint64_t offset) {
  auto found = extents.upper_bound(offset);
  if (found != extents.begin() && std::prev(found)->second.end() > offset) --found;
  return found;
}

}  // namespace

DataExtent DataExtent::clipped_to(Extent extent) const {
  const uint64_t start = std::max(offset, extent.offset);
  return {{start, std::min(end(), extent.end()) - start}, object, object_offset + (start - offset)};
}

StagedTree::StagedTree() { nodes_[top_node].mode = S_IFDIR; }

const Node* StagedTree::find(NodeId id) const {
  const auto found = nodes_.find(id);
  return found != nodes_.end() ? &found->second : nullptr;
}

Node& StagedTree::get(NodeId id) {
  Decoder::require(id != top_node && nodes_.contains(id));
  return nodes_.at(id);
}

std::optional<NodeId> StagedTree::lookup(NodeId parent, const std::string& name) const {
  const auto found = names_.find({parent, name});
  return found != names_.end() ? std::optional(found->second) : std::nullopt;
}

std::vector<NodeId> StagedTree::entries_of(NodeId parent) const {
  std::vector<NodeId> entries;
  for (auto at = names_.lower_bound({parent, ""}); at != names_.end() && at->first.first == parent; ++at)
    entries.push_back(at->second);
  return entries;
}

bool StagedTree::has_entries(NodeId parent) const {
  const auto first = names_.lower_bound({parent, ""});
  return first != names_.end() && first->first.first == parent;
}

bool StagedTree::is_within(NodeId id, NodeId ancestor) const {
  while (id != ancestor && id != top_node) id = nodes_.at(id).parent;
  return id == ancestor;
}

std::vector<DataExtent> StagedTree::extents_within(const Node& node, Extent range) {
  std::vector<DataExtent> found;
  if (range.length == 0) return found;
  for (auto at = first_ending_after(node.extents, range.offset);
       at != node.extents.end() && at->first < range.end(); ++at)
    found.push_back(at->second.clipped_to(range));
  return found;
}

void StagedTree::apply(const Change& change) {
  Decoder::require(change.size <= max_file_size && change.kind <= Change::Kind::write);
  switch (change.kind) {
    case Change::Kind::create: create(change); break;
    case Change::Kind::rename: rename(change); break;
    case Change::Kind::remove: remove(change.node); break;
    case Change::Kind::write: write(change); break;
    case Change::Kind::attributes: {
      Node& node = get(change.node);
      node.mode = (node.mode & S_IFMT) | (change.mode & ALLPERMS);
      node.modified = change.modified;
      if (change.size < node.size) clear(node, {change.size, node.size - change.size});
      if (change.size < node.bytes.size()) node.bytes.resize(change.size);
      node.size = change.size;
    }
  }
}

void StagedTree::require_place(const Change& change) const {
  const Node* parent = find(change.parent);
  Decoder::require(parent != nullptr && S_ISDIR(parent->mode) && is_path_component(change.name));
}

void StagedTree::create(const Change& change) {
  require_place(change);
  Decoder::require(change.node != 0 && !nodes_.contains(change.node) && !lookup(change.parent, change.name) &&
                   change.bytes.size() <= change.size);
  nodes_[change.node] = {change.parent, change.name,     change.mode, change.size,
                         change.device, change.modified, change.bytes};
  names_[{change.parent, change.name}] = change.node;
  next_id_ = std::max(next_id_, change.node + 1);
}

void StagedTree::rename(const Change& change) {
  require_place(change);
  Node& node = get(change.node);
  Decoder::require(!is_within(change.parent, change.node));
  if (const auto occupant = lookup(change.parent, change.name); occupant && *occupant != change.node)
    remove(*occupant);
  names_.erase({node.parent, node.name});
  node.parent = change.parent;
  node.name = change.name;
  names_[{node.parent, node.name}] = change.node;
}

void StagedTree::remove(NodeId id) {
  Node& node = get(id);
  Decoder::require(!has_entries(id));
  clear(node, {0, node.size});
  names_.erase({node.parent, node.name});
  nodes_.erase(id);
}

void StagedTree::write(const Change& change) {
  Node& node = get(change.node);
  const DataExtent& extent = change.extent;
  const bool is_inline = !change.bytes.empty();
  Decoder::require(
      S_ISREG(node.mode) && extent.length > 0 && extent.length <= max_file_size &&
      extent.offset <= max_file_size - extent.length &&
      (!is_inline || (extent.length == change.bytes.size() && extent.offset <= node.bytes.size())));
  clear(node, extent);
  if (is_inline) node.bytes.replace(extent.offset, extent.length, change.bytes);
  if (extent.object != 0) add_extent(node, extent);
  if (is_inline || extent.object != 0) node.size = std::max(node.size, extent.end());
  node.modified = change.modified;
}

void StagedTree::add_extent(Node& node, const DataExtent& extent) {
  node.extents[extent.offset] = extent;
  if (uses_[extent.object]++ == 0) unused_.erase(extent.object);
}

void StagedTree::clear(Node& node, Extent range) {
  for (auto at = first_ending_after(node.extents, range.offset);
       at != node.extents.end() && at->first < range.end();) {
    const DataExtent old = at->second;
    at = node.extents.erase(at);
    if (old.offset < range.offset) add_extent(node, old.clipped_to({0, range.offset}));
    if (old.end() > range.end()) add_extent(node, old.clipped_to({range.end(), old.end() - range.end()}));
    if (--uses_.at(old.object) > 0) continue;
    uses_.erase(old.object);
    unused_.insert(old.object);
  }
}

std::vector<DataId> StagedTree::take_unused_objects() {
  std::vector<DataId> taken(unused_.begin(), unused_.end());
  unused_.clear();
  return taken;
}

void StagedTree::describe(const std::function<void(const Change&)>& visit) const {
  for (std::vector<NodeId> waiting = entries_of(top_node); !waiting.empty();) {
    const NodeId id = waiting.back();
    waiting.pop_back();
    const Node& node = nodes_.at(id);
    visit({Change::Kind::create,
           id,
           node.parent,
           node.name,
           node.mode,
           node.size,
           node.device,
           node.modified,
           {},
           node.bytes});
    for (const auto& [offset, extent] : node.extents)
      visit({.kind = Change::Kind::write, .node = id, .modified = node.modified, .extent = extent});
    if (!S_ISDIR(node.mode)) continue;
    const std::vector<NodeId> entries = entries_of(id);
    waiting.insert(waiting.end(), entries.begin(), entries.end());
  }
}

}  // namespace canny::s3
