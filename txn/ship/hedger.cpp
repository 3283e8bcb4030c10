#include "txn/ship/hedger.hpp"

#include <fcntl.h>

#include <algorithm>
#include <bit>

#include "txn/api/tuning.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/ship/next_action.hpp"
#include "txn/tree/external_block.hpp"

namespace canny {
namespace {

double age_in_seconds(const FileTransfer& transfer) {
  return std::chrono::duration<double>(transfer.age()).count();
}

double size_of(const FileTransfer& transfer) {
  return static_cast<double>(std::max(transfer.total_bytes(), tuning::hedge_min_bytes));
}

size_t size_class_of(const FileTransfer& transfer) {
  return std::bit_width(std::max(transfer.total_bytes(), tuning::hedge_min_bytes)) / 2;
}

// Extrapolates the whole duration from the progress so far. It assumes that the current request is about to
// end.
double expected_seconds(const FileTransfer& transfer) {
  const auto sent = static_cast<double>(transfer.bytes_sent() + tuning::hedge_min_bytes);
  return age_in_seconds(transfer) * std::max(1.0, size_of(transfer) / sent);
}

}  // namespace

void Hedger::on_transfer_end(const FileTransfer& transfer) {
  running_.erase(transfer.inode().id);
  if (transfer.is_abandoned() || transfer.bytes_sent() != transfer.total_bytes()) return;
  std::deque<SecondsPerByte>& recent = recent_costs_[size_class_of(transfer)];
  recent.push_back(age_in_seconds(transfer) / size_of(transfer));
  if (recent.size() > tuning::hedge_max_samples) recent.pop_front();
}

void Hedger::abandon_transfers() {
  for (const auto& [id, transfer] : running_) transfer->abandon();
}

void Hedger::abandon_transfer_of(const Inode& inode) {
  const auto found = running_.find(inode.id);
  if (found != running_.end()) found->second->abandon();
}

// Running transfers count too, so that no transfer stands out when the whole target becomes slow.
std::optional<Hedger::SecondsPerByte> Hedger::median_cost(SizeClass size_class) const {
  const auto recent = recent_costs_.find(size_class);
  if (recent == recent_costs_.end()) return std::nullopt;
  std::vector<SecondsPerByte> costs(recent->second.begin(), recent->second.end());
  for (const auto& [id, transfer] : running_) {
    if (size_class_of(*transfer) == size_class && transfer->inode().hedge_partner() == no_inode)
      costs.push_back(expected_seconds(*transfer) / size_of(*transfer));
  }
  if (costs.size() < tuning::hedge_min_samples) return std::nullopt;
  const auto middle = costs.begin() + static_cast<ptrdiff_t>(costs.size() / 2);
  std::nth_element(costs.begin(), middle, costs.end());
  return *middle;
}

bool Hedger::is_worth_hedging(const FileTransfer& transfer) const {
  const Inode& inode = transfer.inode();
  if (transfer.age() < tuning::hedge_min_age || transfer.is_abandoned() || inode.hedge_partner() != no_inode)
    return false;
  if (inode.is_old() || inode.references.writers > 0 || inode.committed_name() == nullptr || !inode.content)
    return false;
  const std::optional<SecondsPerByte> usual_cost = median_cost(size_class_of(transfer));
  if (!usual_cost) return false;

  const double expected = expected_seconds(transfer);
  const double seconds_left = std::max(expected - age_in_seconds(transfer), age_in_seconds(transfer));
  // A second copy writes the whole file, and must read the evicted bytes back from the slow drive.
  const double file_bytes = std::max(size_of(transfer), static_cast<double>(inode.content->data_bytes()));
  const auto evicted_bytes = static_cast<double>(inode.content->bytes(RangeLocation::staged));
  const double seconds_for_copy = *usual_cost * file_bytes + expected * evicted_bytes / size_of(transfer);
  return seconds_left >= tuning::hedge_slowdown * seconds_for_copy &&
         seconds_left - seconds_for_copy >= tuning::hedge_min_gain_seconds;
}

void Hedger::hedge_slow_transfers() {
  std::vector<Inode*> slow;
  for (const auto& [id, transfer] : running_) {
    if (is_worth_hedging(*transfer)) slow.push_back(&transfer->inode());
  }
  for (Inode* inode : slow) {
    if (hedged_bytes_ <= context_.tree.totals().bytes / tuning::hedge_budget_divisor) start_race(*inode);
  }
}

void Hedger::start_race(Inode& primary) {
  log::debug("{} is slow; staging it again", escape(ChangeTree::path_of(primary)));
  Inode& copy = context_.tree.add_inode(primary.attributes.mode);
  copy.attributes = primary.attributes;
  copy.change.creation_mode = primary.change.creation_mode;
  copy.change.dirty = primary.change.dirty;
  if (primary.rare) copy.rare_fields().xattr_changes = primary.rare->xattr_changes;
  copy.content = std::make_unique<FileContent>();
  for (FileRange& range : primary.content->all()) {
    if (range.block) range.location = RangeLocation::local;
    if (range.location != RangeLocation::erased) copy.content->assign(std::move(range));
  }
  copy.rare_fields().hedge_partner = primary.id;
  primary.rare_fields().hedge_partner = copy.id;
  primary.transfer_stats.was_hedged = true;
  ++hedges_;
  hedged_bytes_ += primary.content->data_bytes();
  scheduler_.wake(copy);
}

void Hedger::prepare_copy(TreeLock& lock, Inode& copy) {
  Inode* primary = context_.tree.find(copy.hedge_partner());
  if (primary == nullptr || copy.names != nullptr || copy.content->bytes(RangeLocation::staged) == 0) return;
  const InodePin pinned(context_.tree, *primary);
  const auto slow_file = std::make_shared<const File>(context_.opener.open_staged(lock, *primary, O_RDONLY));
  for (const FileRange& range : copy.content->all()) {
    if (range.location == RangeLocation::staged) copy.content->assign(external_range(slow_file, range));
  }
}

void Hedger::finish_race_if_decided(Inode& inode) {
  Inode* partner = context_.tree.find(inode.hedge_partner());
  if (partner == nullptr) return;
  Inode& primary = inode.names != nullptr ? inode : *partner;
  Inode& copy = inode.names != nullptr ? *partner : inode;
  if (!primary.schedule.is_busy && !has_unshipped_changes(primary)) {
    cancel(primary);
    return;
  }
  if (copy.schedule.is_busy || has_unshipped_changes(copy)) return;

  // The copy has won. If the primary is still busy, this function is called again when its task ends.
  abandon_transfer_of(primary);
  if (primary.schedule.is_busy || primary.staging.pending_rename || copy.staging.pending_rename) return;
  std::swap(primary.staging.location, copy.staging.location);
  std::swap(primary.content, copy.content);
  std::swap(primary.rare_fields().checksum, copy.rare_fields().checksum);
  for (Inode* each : {&primary, &copy}) {
    each->staging.location.directory->dir->staged.occupants[each->staging.location.name] = each;
    each->staging.generation += 2;
  }
  if (primary.content) primary.content->evict({0, primary.attributes.size});
  if (primary.rare) primary.rare->open_staged.reset();
  primary.staging.is_stale = false;
  ++hedges_won_;
  context_.tree.update_totals(primary);
  cancel(primary);
  scheduler_.wake(primary);
}

void Hedger::cancel(Inode& inode) {
  if (inode.hedge_partner() == no_inode) return;
  Inode* partner = context_.tree.find(inode.hedge_partner());
  inode.rare->hedge_partner = no_inode;
  if (partner == nullptr) return;
  partner->rare_fields().hedge_partner = no_inode;
  // The primary may have lost its name, but the copy was created later and so has the higher id.
  Inode& copy = inode.id > partner->id ? inode : *partner;
  abandon_transfer_of(copy);
  if (&copy != &inode) scheduler_.wake(copy);
}

void Hedger::cancel_all() {
  if (hedges_ == 0) return;
  context_.tree.for_each_touched([&](Inode& inode) REQUIRES(tree_mutex) {
    if (inode.names != nullptr) cancel(inode);
  });
}

void Hedger::add_statistics(Statistics& statistics) const {
  statistics.hedges = hedges_;
  statistics.hedges_won = hedges_won_;
  statistics.hedged_bytes = hedged_bytes_;
}

}  // namespace canny
