#include "txn/ship/orders.hpp"

#include "txn/base/names.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny {
namespace {

// Where a staged copy belongs.
struct Home {
  Node* directory = nullptr;  // null if there should be none
  std::string_view name;      // empty for a slot
};

// Other names of an old file may lie where the writer never looked.
bool is_output(const Node& node) {
  return node.lasting_name() != nullptr || (node.is_old() && node.attributes.links > 0);
}

Home home_of(const ChangeTree& tree, const Node& node, const Mood& mood) {
  if (node.is_old() && !node.is_edited) return {};
  if (node.folder && node.folder->pen_of != nullptr) return {node.folder->pen_of};
  if (const Name* name = node.lasting_name()) {
    if (!name->directory->folder->is_writable || name->directory->folder->is_missing) return {&tree.root()};
    return {name->directory, name->directory->is_old() || node.is_old() ? "" : name->text};
  }
  if (const Node* rival = tree.find(node.staging.rival)) return {rival->staging.place.directory};
  // A file that is open or temp keeps what has shipped of it, and one without a name spills if it must.
  const bool is_in_use = node.is_file() && (node.opens > 0 || node.pins > 0 || node.names != nullptr);
  const bool spills = mood.is_short_of_room && node.names == nullptr && is_behind(node);
  if (is_output(node) || (is_in_use && (node.staging.place || spills))) return {&tree.root()};
  return {};
}

bool is_at(const Node& node, const Home& home, const Mood& mood) {
  const StagedPlace& place = node.staging.place;
  if (!home.name.empty()) return place.directory == home.directory && place.name == home.name;
  return (place.directory == home.directory || place.directory->folder->pen_of == home.directory) &&
         is_slot_of(place.name, mood.transaction);
}

bool has_bytes_due(const Node& node, const Mood& mood) {
  if (!is_behind(node)) return false;
  const uint64_t local = node.content ? node.content->bytes(Where::local) : 0;
  if (mood.is_short_of_room && local > 0) return true;
  if (!is_output(node)) return node.staging.rival != no_node;
  return node.writers == 0 || mood.is_draining || node.staging.is_overdue || local >= mood.enough_bytes;
}

bool needs_fill(const Node& node, const Mood& mood) {
  if (node.is_file()) return has_bytes_due(node, mood);
  const bool is_stale = node.staging.is_stale && !node.is_old() && !node.wanted_attributes().empty();
  if (!node.folder) return is_stale;
  if (node.folder->is_missing) return false;
  if (node.folder->needs_sync && mood.is_draining) return true;
  // A directory's times can wait for its last entry, but who may look inside cannot.
  return is_stale && !node.defers_attributes() &&
         (mood.is_draining || node.wanted.permissions || node.wanted.gid);
}

Order order_to_reach(const ChangeTree& tree, const Node& node, const Home& home, const Mood& mood) {
  Node* directory = home.directory;
  const std::vector<NodeId>& pens = directory->folder->pens;
  if (!pens.empty() && !node.folder) directory = &tree.get(pens[node.id % pens.size()]);

  StagedPlace place{directory, home.name.empty() ? slot_name(mood.transaction, mood.first_slot + node.id)
                                                 : std::string(home.name)};
  if (!directory->is_old() && (!directory->staging.place || directory->staging.is_unsure)) {
    return {Step::await_directory, std::move(place)};
  }
  const auto occupant = directory->folder->occupants.find(place.name);
  if (occupant != directory->folder->occupants.end() && occupant->second != &node) return {};
  if (!node.staging.place) return {Step::create, std::move(place)};
  return {node.folder && is_staged_within(directory, node) ? Step::await_moves : Step::move,
          std::move(place)};
}

// One that has to wait under a name that is no longer its own steps aside, or a swap would never end.
Order or_step_aside(Order order, const Node& node, const Mood& mood) {
  const StagedPlace& place = node.staging.place;
  if (!place || order.step == Step::move || is_slot_of(place.name, mood.transaction)) return order;
  return {Step::move, {place.directory, slot_name(mood.transaction, mood.first_slot + node.id)}};
}

}  // namespace

bool is_behind(const Node& node) {
  if (!node.is_file()) return false;
  const Staging& staging = node.staging;
  return staging.is_stale || !staging.place || (node.content && node.content->has_unshipped()) ||
         (!staging.is_replacement && node.will_be_replaced());
}

Order next_order(const ChangeTree& tree, const Node& node, const Mood& mood) {
  const Staging& staging = node.staging;
  if (staging.destination) return {Step::move, *staging.destination};
  if (staging.is_unsure) return {Step::remove, staging.place};
  if (node.is_old() && node.folder) return {needs_fill(node, mood) ? Step::fill : Step::none};

  if (node.has_lost_bytes()) return {};
  const Home home = home_of(tree, node, mood);
  if (home.directory == nullptr) {
    if (!staging.place) return {};
    if (node.folder && node.folder->staged_count > 0) return or_step_aside({}, node, mood);
    return {Step::remove, staging.place};
  }
  if (staging.place && is_at(node, home, mood)) return {needs_fill(node, mood) ? Step::fill : Step::none};
  if (!staging.place && node.is_file() && !has_bytes_due(node, mood)) return {};
  return or_step_aside(order_to_reach(tree, node, home, mood), node, mood);
}

}  // namespace canny
