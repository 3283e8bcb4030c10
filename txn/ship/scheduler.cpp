#include "txn/ship/scheduler.hpp"

#include <algorithm>

#include "txn/api/tuning.hpp"
#include "txn/base/process.hpp"
#include "txn/ship/shards.hpp"

namespace canny {
namespace {

// All renames of directories share one queue, so that no two of them can together create a loop.
constexpr InodeId directory_rename_queue = UINT64_MAX;

InodeId parent_id(const Inode& inode) REQUIRES(tree_mutex) {
  return inode.parent() != nullptr ? inode.parent()->id : no_inode;
}

}  // namespace

Scheduler::Scheduler(ChangeTree& tree, ShipperState& state, const ScratchCache& cache,
                     std::string transaction, std::function<void()> on_work_available)
    : tree_(tree),
      state_(state),
      cache_(cache),
      transaction_(std::move(transaction)),
      on_work_available_(std::move(on_work_available)),
      // A job that writes to the local directory never waits for canny, so it needs one processor less.
      delay_queue_(has_spare_processors() || tree.options().has_local_directory
                       ? DelayQueue::Throttle::never
                       : DelayQueue::Throttle::during_bursts) {}

void Scheduler::on_changed(Inode& inode) {
  // A tool writes each file once, so only a job's entries gain from a delay. An open file is not delayed
  // either: next_action() lets it ship only when it has enough bytes, or when its flush timer expires.
  const bool is_unused = inode.names == nullptr && !inode.staging.location;
  const bool should_delay = tree_.options().writer == WriterKind::job && inode.references.writers == 0 &&
                            !is_unused && !state_.is_draining && !state_.is_scratch_full();
  if (!should_delay) {
    wake(inode);
    return;
  }
  if (inode.schedule.is_queued) return;
  inode.schedule.is_queued = true;
  if (delay_queue_.empty()) state_.timer_wakeup.notify_one();
  wake_delayed(delay_queue_.add(inode.id, parent_id(inode), Clock::now()));
}

void Scheduler::wake(Inode& inode) {
  if (inode.schedule.is_queued || inode.schedule.is_busy) return;
  const NextAction action = next_action_for(inode);
  if (action.is_wait()) {
    add_waiter(inode, action);
    return;
  }
  // A directory is synced only once, after its last change. release_directory() wakes it again then.
  const bool is_sync_too_early = action.step == ShipStep::transfer && work_queue_.has_work_in(inode.id);
  if (action.step == ShipStep::none || is_sync_too_early) {
    park(inode);
    return;
  }
  inode.schedule.is_queued = true;
  work_queue_.add(work_item_for(inode, action));
  if (action.step == ShipStep::create) shard_if_full(*action.location.directory);
  on_work_available_();
}

void Scheduler::wake(const std::vector<InodeId>& ids) {
  for (const InodeId id : ids) {
    if (Inode* inode = tree_.find(id)) {
      wake(*inode);
    } else {
      retry_queue_.remove(id);
    }
  }
}

void Scheduler::wake_all() {
  tree_.for_each_touched([&](Inode& inode) REQUIRES(tree_mutex) { wake(inode); });
}

void Scheduler::wake_delayed(const std::vector<InodeId>& ids) {
  for (const InodeId id : ids) {
    Inode& inode = tree_.get(id);
    inode.schedule.is_queued = false;
    wake(inode);
  }
}

void Scheduler::end_delays() {
  wake_delayed(delay_queue_.take_all());
  wake({tree_.open_files.begin(), tree_.open_files.end()});
}

void Scheduler::add_waiter(const Inode& inode, const NextAction& action) {
  ++waiter_count_;
  if (action.step == ShipStep::wait_for_renames) {
    waiters_[no_inode].push_back(inode.id);
    return;
  }
  waiters_[action.location.directory->id].push_back(inode.id);
  end_delay_of_ancestors(*action.location.directory);
}

// An entry cannot ship before the directories above it, so their delay ends when its own delay does.
void Scheduler::end_delay_of_ancestors(const Inode& directory) {
  std::vector<InodeId> due;
  for (const Inode* ancestor = &directory; ancestor != nullptr; ancestor = ancestor->parent()) {
    const std::vector<InodeId> taken = delay_queue_.take_up_to(ancestor->id, parent_id(*ancestor));
    if (taken.empty()) break;
    due.insert(due.end(), taken.begin(), taken.end());
  }
  wake_delayed(due);
}

void Scheduler::wake_waiters_for(const Inode& directory) {
  wake_waiters(directory.id);
  wake_waiters(no_inode);
}

void Scheduler::wake_waiters(InodeId key) {
  const auto waiters = waiters_.extract(key);
  if (!waiters) return;
  waiter_count_ -= waiters.mapped().size();
  wake(waiters.mapped());
}

// The inode needs no work at present.
void Scheduler::park(Inode& inode) {
  retry_queue_.remove(inode.id);
  if (inode.references.writers > 0 && !inode.schedule.has_flush_timer) {
    inode.schedule.has_flush_timer = true;
    if (flush_timers_.empty()) state_.timer_wakeup.notify_one();
    flush_timers_.emplace_back(Clock::now() + tuning::open_file_flush_time, inode.id);
  }
  const bool is_removed_directory = inode.dir && inode.names == nullptr && !inode.staging.location &&
                                    inode.dir->sharding.shard_of == nullptr;
  if (is_removed_directory) {
    // The writer has moved or removed all entries that waited for this directory, and that woke them.
    if (const auto stale = waiters_.extract(inode.id)) waiter_count_ -= stale.mapped().size();
  }
  tree_.pack_later(inode);
  tree_.free_if_unused(inode);
}

// Each file for an old directory needs two serial operations there: its create, and its rename at the commit.
// Shards are hidden subdirectories that take the creates in parallel. The commit must then rename between
// directories, and such renames are serial across the whole mount, so only one directory gets shards.
void Scheduler::shard_if_full(Inode& directory) {
  if (has_shards_ || !state_.may_stage_in_shards || !directory.is_old()) return;
  if (tree_.options().target.is_object_store()) return;
  if (work_queue_.files_in(directory.id) < tuning::files_before_sharding) return;
  has_shards_ = true;
  std::vector<InodeId>& shards = directory.dir->sharding.shards;
  while (shards.size() < tuning::shard_count) shards.push_back(add_shard(tree_, directory).id);
  const std::deque<InodeId> files = work_queue_.take_files(directory.id);
  wake(shards);
  for (const InodeId id : files) tree_.get(id).schedule.is_queued = false;
  wake({files.begin(), files.end()});
}

bool Scheduler::give_up_if_shard(Inode& inode) {
  if (!inode.dir || inode.dir->sharding.shard_of == nullptr || inode.dir->staged.count > 0) return false;
  std::erase(inode.dir->sharding.shard_of->dir->sharding.shards, inode.id);
  inode.dir->sharding.shard_of = nullptr;
  wake_waiters(inode.id);
  return true;
}

void Scheduler::run_timers(Clock::time_point now) {
  wake_delayed(delay_queue_.take_due(now));
  while (!flush_timers_.empty() && flush_timers_.front().first <= now) {
    Inode* inode = tree_.find(flush_timers_.front().second);
    flush_timers_.pop_front();
    if (inode == nullptr) continue;
    inode->schedule.has_flush_timer = false;
    inode->schedule.is_flush_due =
        inode->references.writers > 0 && inode->content && inode->content->has_unshipped();
    wake(*inode);
  }
  wake(retry_queue_.due_for_retry());
}

void Scheduler::cancel_flush_timers() {
  for (; !flush_timers_.empty(); flush_timers_.pop_front()) {
    if (Inode* inode = tree_.find(flush_timers_.front().second)) inode->schedule.has_flush_timer = false;
  }
}

Clock::time_point Scheduler::next_deadline() const {
  if (flush_timers_.empty()) return retry_queue_.next_retry();
  return std::min(retry_queue_.next_retry(), flush_timers_.front().first);
}

std::optional<WorkItem> Scheduler::take_work(bool allow_large_transfer) {
  std::optional<WorkItem> item = work_queue_.take(allow_large_transfer);
  if (item) tree_.get(item->inode).schedule.is_queued = false;
  return item;
}

void Scheduler::release_directory(InodeId directory) {
  if (directory == no_inode) return;
  work_queue_.release_directory(directory);
  if (!work_queue_.has_work_in(directory)) {
    if (Inode* inode = tree_.find(directory)) wake(*inode);
  }
  on_work_available_();
}

NextAction Scheduler::next_action_for(const Inode& inode) const {
  // The kernel's writes arrive out of order. With a few chunks waiting, at least the first has no gap.
  const uint64_t wanted_bytes =
      tree_.options().target.is_object_store() ? 3 * tuning::max_chunk_size : tuning::open_file_flush_bytes;
  const uint64_t flush_bytes =
      std::min(wanted_bytes, cache_.capacity() / tuning::open_file_flush_divisor + 1);
  return next_action(tree_, inode,
                     {.transaction = transaction_,
                      .is_draining = state_.is_draining,
                      .is_scratch_full = state_.is_scratch_full(),
                      .flush_bytes = flush_bytes,
                      .first_slot = tree_.options().first_slot});
}

WorkItem Scheduler::work_item_for(const Inode& inode, const NextAction& action) {
  using Kind = WorkItem::Kind;
  if (action.step == ShipStep::transfer) {
    const bool is_large =
        inode.content && inode.content->bytes(RangeLocation::local) >= tuning::large_transfer_bytes;
    return {is_large ? Kind::large_transfer : Kind::small_transfer, inode.id};
  }
  if (!inode.dir) return {Kind::other_name, inode.id, action.location.directory->id};
  if (action.step == ShipStep::rename) return {Kind::directory_name, inode.id, directory_rename_queue};
  return {Kind::directory_name, inode.id, action.location.directory->id};
}

bool Scheduler::is_idle() const {
  return state_.running_tasks == 0 && work_queue_.size() == 0 && delay_queue_.empty();
}

size_t Scheduler::backlog() const {
  return state_.running_tasks + work_queue_.size() + delay_queue_.size() + waiter_count_ +
         retry_queue_.size();
}

}  // namespace canny
