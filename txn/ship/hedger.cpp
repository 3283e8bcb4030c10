#include "txn/ship/hedger.hpp"

#include <fcntl.h>

#include <vector>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/ship/next_action.hpp"
#include "txn/tree/external_block.hpp"

namespace canny {
namespace {

TransferProgress progress_of(const FileTransfer& transfer) {
  return {transfer.total_bytes(), transfer.bytes_sent(), transfer.age()};
}

}  // namespace

void Hedger::on_transfer_end(const FileTransfer& transfer) {
  running_.erase(transfer.inode().id);
  if (transfer.is_abandoned() || transfer.bytes_sent() != transfer.total_bytes()) return;
  policy_.record_finished(progress_of(transfer));
}

void Hedger::abandon_transfers() {
  for (const auto& [id, transfer] : running_) transfer->abandon();
}

void Hedger::abandon_transfer_of(const Inode& inode) {
  const auto found = running_.find(inode.id);
  if (found != running_.end()) found->second->abandon();
}

bool Hedger::is_worth_hedging(const FileTransfer& transfer) const {
  const Inode& inode = transfer.inode();
  if (!SlowTransferPolicy::is_old_enough(transfer.age()) || transfer.is_abandoned() ||
      inode.hedge_partner() != no_inode)
    return false;
  if (inode.is_old() || inode.references.writers > 0 || inode.committed_name() == nullptr || !inode.content)
    return false;
  std::vector<TransferProgress> running;
  for (const auto& [id, other] : running_) {
    if (other->inode().hedge_partner() == no_inode) running.push_back(progress_of(*other));
  }
  // A second copy writes the whole file, and must read the evicted bytes back from the slow drive.
  return policy_.is_worth_hedging(progress_of(transfer), running,
                                  {inode.content->data_bytes(), inode.content->bytes(RangeLocation::staged)});
}

void Hedger::hedge_slow_transfers() {
  std::vector<Inode*> slow;
  for (const auto& [id, transfer] : running_) {
    if (is_worth_hedging(*transfer)) slow.push_back(&transfer->inode());
  }
  for (Inode* inode : slow) {
    if (SlowTransferPolicy::is_within_budget(hedged_bytes_, context_.tree.totals().bytes)) start_race(*inode);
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
