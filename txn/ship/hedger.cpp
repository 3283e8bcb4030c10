#include "txn/ship/hedger.hpp"

#include <fcntl.h>

#include <algorithm>
#include <bit>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/ship/next_action.hpp"
#include "txn/tree/external_block.hpp"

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

double size_of(const FileTransfer& transfer) {
  return static_cast<double>(std::max(transfer.bytes_in_all(), smallest_size));
}

size_t class_of(const FileTransfer& transfer) {
  return std::bit_width(std::max(transfer.bytes_in_all(), smallest_size)) / 2;
}

// By the progress so far, with the request in flight taken to be about to end.
double expected_seconds(const FileTransfer& transfer) {
  const auto sent = static_cast<double>(transfer.bytes_sent() + smallest_size);
  return seconds(transfer.age()) * std::max(1.0, size_of(transfer) / sent);
}

}  // namespace

void Hedger::end(const FileTransfer& transfer) {
  running_.erase(transfer.inode().id);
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
    if (class_of(*transfer) == size_class && transfer->inode().hedge_partner() == no_inode) {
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
  std::vector<Inode*> stragglers;
  for (const auto& [id, transfer] : running_) {
    Inode& inode = transfer->inode();
    if (transfer->age() < shortest_wait || transfer->is_abandoned() || inode.hedge_partner() != no_inode)
      continue;
    if (inode.is_old() || inode.references.writers > 0 || inode.committed_name() == nullptr || !inode.content)
      continue;
    const std::optional<Pace> usual = usual_pace(class_of(*transfer));
    if (!usual) continue;

    const double expected = expected_seconds(*transfer);
    const double left = std::max(expected - seconds(transfer->age()), seconds(transfer->age()));
    const auto punched = static_cast<double>(inode.content->bytes(RangeLocation::staged));
    const double afresh =
        *usual * std::max(size_of(*transfer), static_cast<double>(inode.content->data_bytes())) +
        expected * punched / size_of(*transfer);
    if (left >= slow * afresh && left - afresh >= least_gain_seconds) stragglers.push_back(&inode);
  }
  for (Inode* inode : stragglers) {
    if (hedged_bytes_ <= context_.tree.totals().bytes / budget_divisor) start_race(*inode);
  }
}

void Hedger::start_race(Inode& inode) {
  log::debug("{} is slow; staging it again", escape(ChangeTree::path_of(inode)));
  Inode& rival = context_.tree.add_inode(inode.attributes.mode);
  rival.attributes = inode.attributes;
  rival.change.creation_mode = inode.change.creation_mode;
  rival.change.dirty = inode.change.dirty;
  if (inode.rare) rival.rare_fields().xattr_changes = inode.rare->xattr_changes;
  rival.content = std::make_unique<FileContent>();
  for (FileRange& range : inode.content->all()) {
    if (range.block) range.where = RangeLocation::local;
    if (range.where != RangeLocation::erased) rival.content->assign(std::move(range));
  }
  rival.rare_fields().hedge_partner = inode.id;
  inode.rare_fields().hedge_partner = rival.id;
  inode.transfer_stats.was_hedged = true;
  ++hedges_;
  hedged_bytes_ += inode.content->data_bytes();
  wake_(rival);
}

void Hedger::equip(TreeLock& lock, Inode& rival) {
  Inode* inode = context_.tree.find(rival.hedge_partner());
  if (inode == nullptr || rival.names != nullptr || rival.content->bytes(RangeLocation::staged) == 0) return;
  const InodePin pinned(context_.tree, *inode);
  const auto slow_copy = std::make_shared<const File>(context_.opener.open_staged(lock, *inode, O_RDONLY));
  for (const FileRange& range : rival.content->all()) {
    if (range.where == RangeLocation::staged) rival.content->assign(external_range(slow_copy, range));
  }
}

void Hedger::judge(Inode& inode) {
  Inode* other = context_.tree.find(inode.hedge_partner());
  if (other == nullptr) return;
  Inode& first = inode.names != nullptr ? inode : *other;
  Inode& rival = inode.names != nullptr ? *other : inode;
  if (!first.schedule.is_busy && !has_unshipped_changes(first)) return call_off(first);
  if (rival.schedule.is_busy || has_unshipped_changes(rival)) return;
  if (const auto slow_one = running_.find(first.id); slow_one != running_.end()) slow_one->second->abandon();
  if (first.schedule.is_busy || first.staging.pending_rename || rival.staging.pending_rename) return;

  std::swap(first.staging.location, rival.staging.location);
  std::swap(first.content, rival.content);
  for (Inode* each : {&first, &rival}) {
    each->staging.location.directory->dir->staged.occupants[each->staging.location.name] = each;
    each->staging.generation += 2;
  }
  if (first.content) first.content->evict({0, first.attributes.size});
  if (first.rare) first.rare->open_staged.reset();
  first.staging.is_stale = false;
  ++hedges_won_;
  context_.tree.recount(first);
  call_off(first);
  wake_(first);
}

void Hedger::call_off(Inode& inode) {
  if (inode.hedge_partner() == no_inode) return;
  Inode* other = context_.tree.find(inode.hedge_partner());
  inode.rare->hedge_partner = no_inode;
  if (other == nullptr) return;
  other->rare_fields().hedge_partner = no_inode;
  Inode& rival = inode.id > other->id ? inode : *other;
  if (const auto transfer = running_.find(rival.id); transfer != running_.end()) transfer->second->abandon();
  if (&rival != &inode) wake_(rival);
}

void Hedger::call_off_all() {
  if (hedges_ > 0)
    context_.tree.for_each([&](Inode& inode) {
      if (inode.names != nullptr) call_off(inode);
    });
}

void Hedger::describe(Statistics& statistics) const {
  statistics.hedges = hedges_;
  statistics.hedges_won = hedges_won_;
  statistics.hedged_bytes = hedged_bytes_;
}

}  // namespace canny
