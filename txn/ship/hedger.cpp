#include "txn/ship/hedger.hpp"

#include <fcntl.h>

#include <algorithm>
#include <bit>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/ship/orders.hpp"
#include "txn/tree/borrowed_block.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr double slow = 2;
constexpr size_t fewest_peers = 3;
constexpr size_t most_recent = 16;
// Below this, a transfer costs its round trips whatever its size.
constexpr uint64_t smallest_size = 256 * kib;
// A busy processor delays a transfer too, but not for this long.
constexpr Duration shortest_wait = 250ms;
constexpr double least_gain_seconds = 1;
// The extra traffic is at most this part of all, and one file.
constexpr uint64_t budget_divisor = 8;

double seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

double size_of(const Transfer& transfer) {
  return static_cast<double>(std::max(transfer.bytes_in_all(), smallest_size));
}

size_t class_of(const Transfer& transfer) {
  return std::bit_width(std::max(transfer.bytes_in_all(), smallest_size)) / 2;
}

// By the progress so far, with the request in flight taken to be about to end.
double expected_seconds(const Transfer& transfer) {
  const auto sent = static_cast<double>(transfer.bytes_sent() + smallest_size);
  return seconds(transfer.age()) * std::max(1.0, size_of(transfer) / sent);
}

}  // namespace

void Hedger::end(const Transfer& transfer) {
  running_.erase(transfer.node().id);
  if (transfer.is_abandoned() || transfer.bytes_sent() != transfer.bytes_in_all()) return;
  std::deque<Pace>& recent = recent_[class_of(transfer)];
  recent.push_back(seconds(transfer.age()) / size_of(transfer));
  if (recent.size() > most_recent) recent.pop_front();
}

void Hedger::abandon_all() {
  for (const auto& [id, transfer] : running_) transfer->abandon();
}

// Transfers in flight are peers too, so that nothing stands out when everything turns slow.
std::optional<Hedger::Pace> Hedger::usual_pace(SizeClass size_class) const {
  std::vector<Pace> in_flight;
  for (const auto& [id, transfer] : running_) {
    if (class_of(*transfer) == size_class && transfer->node().staging.rival == no_node) {
      in_flight.push_back(expected_seconds(*transfer) / size_of(*transfer));
    }
  }
  const auto recent = recent_.find(size_class);
  if (recent == recent_.end()) return std::nullopt;
  std::vector<Pace> paces(recent->second.begin(), recent->second.end());
  paces.insert(paces.end(), in_flight.begin(), in_flight.end());
  if (paces.size() < fewest_peers) return std::nullopt;
  const auto middle = paces.begin() + static_cast<ptrdiff_t>(paces.size() / 2);
  std::nth_element(paces.begin(), middle, paces.end());
  return *middle;
}

void Hedger::look_for_stragglers() {
  std::vector<Node*> stragglers;
  for (const auto& [id, transfer] : running_) {
    Node& node = transfer->node();
    if (transfer->age() < shortest_wait || transfer->is_abandoned() || node.staging.rival != no_node)
      continue;
    if (node.is_old() || node.writers > 0 || node.lasting_name() == nullptr || !node.content) continue;
    const std::optional<Pace> usual = usual_pace(class_of(*transfer));
    if (!usual) continue;

    const double expected = expected_seconds(*transfer);
    const double left = std::max(expected - seconds(transfer->age()), seconds(transfer->age()));
    const auto punched = static_cast<double>(node.content->bytes(Where::staged));
    const double afresh =
        *usual * std::max(size_of(*transfer), static_cast<double>(node.content->data_bytes())) +
        expected * punched / size_of(*transfer);
    if (left >= slow * afresh && left - afresh >= least_gain_seconds) stragglers.push_back(&node);
  }
  for (Node* node : stragglers) {
    if (hedged_bytes_ <= model_.tree.totals().bytes / budget_divisor) start_race(*node);
  }
}

void Hedger::start_race(Node& node) {
  log::debug("{} is slow; staging it again", escape(ChangeTree::path_of(node)));
  Node& rival = model_.tree.add_node(node.attributes.mode);
  rival.attributes = node.attributes;
  rival.creation_mode = node.creation_mode;
  rival.wanted = node.wanted;
  if (node.extras) rival.extra().xattr_changes = node.extras->xattr_changes;
  rival.content = std::make_unique<Content>();
  for (Range& range : node.content->all()) {
    if (range.block) range.where = Where::local;
    if (range.where != Where::erased) rival.content->assign(std::move(range));
  }
  rival.staging.rival = node.id;
  node.staging.rival = rival.id;
  node.staging.was_hedged = true;
  ++hedges_;
  hedged_bytes_ += node.content->data_bytes();
  wake_(rival);
}

void Hedger::equip(TreeLock& lock, Node& rival) {
  Node* node = model_.tree.find(rival.staging.rival);
  if (node == nullptr || rival.names != nullptr || rival.content->bytes(Where::staged) == 0) return;
  const Pinned pinned(model_.tree, *node);
  const auto slow_copy = std::make_shared<const File>(model_.locator.open_staged(lock, *node, O_RDONLY));
  for (const Range& range : rival.content->all()) {
    if (range.where == Where::staged) rival.content->assign(borrow_whole(slow_copy, range));
  }
}

void Hedger::judge(Node& node) {
  Node* other = model_.tree.find(node.staging.rival);
  if (other == nullptr) return;
  Node& first = node.names != nullptr ? node : *other;
  Node& rival = node.names != nullptr ? *other : node;
  if (!first.staging.is_busy && !is_behind(first)) return call_off(first);
  if (rival.staging.is_busy || is_behind(rival)) return;
  if (const auto slow_one = running_.find(first.id); slow_one != running_.end()) slow_one->second->abandon();
  if (first.staging.is_busy || first.staging.destination || rival.staging.destination) return;

  std::swap(first.staging.place, rival.staging.place);
  std::swap(first.content, rival.content);
  for (Node* each : {&first, &rival}) {
    each->staging.place.directory->folder->occupants[each->staging.place.name] = each;
    each->staging.moves += 2;
  }
  if (first.content) first.content->evict({0, first.attributes.size});
  if (first.extras) first.extras->staged.reset();
  first.staging.is_stale = false;
  ++hedges_won_;
  model_.tree.recount(first);
  call_off(first);
  wake_(first);
}

void Hedger::call_off(Node& node) {
  Node* other = model_.tree.find(std::exchange(node.staging.rival, no_node));
  if (other == nullptr) return;
  other->staging.rival = no_node;
  Node& rival = node.id > other->id ? node : *other;
  if (const auto transfer = running_.find(rival.id); transfer != running_.end()) transfer->second->abandon();
  if (&rival != &node) wake_(rival);
}

void Hedger::call_off_all() {
  if (hedges_ > 0)
    model_.tree.for_each([&](Node& node) {
      if (node.names != nullptr) call_off(node);
    });
}

void Hedger::describe(Statistics& statistics) const {
  statistics.hedges = hedges_;
  statistics.hedges_won = hedges_won_;
  statistics.hedged_bytes = hedged_bytes_;
}

}  // namespace canny
