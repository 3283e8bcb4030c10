// The shipper's scheduling: what waits, for what, and for how long. visits.cpp has what its workers do.
#include "txn/ship/shipper.hpp"

#include <algorithm>
#include <cerrno>

#include "txn/base/names.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr Duration lingering_time = 5s;
constexpr Duration tick = 20ms;
constexpr uint64_t bulk_size = 1 * mib;
constexpr size_t large_write = 128 * kib;
constexpr size_t most_backlog_entries = 50'000;

// One lane for all moves of directories, so that no two together make a loop.
constexpr InodeId directory_moves = UINT64_MAX;

InodeId id_of(const Inode* inode) { return inode != nullptr ? inode->id : no_inode; }

}  // namespace

Shipper::Shipper(TreeContext& context, Scratch& scratch, ManifestWriter& manifest_writer, Start start,
                 StagingJournal* step_log)
    : context_(context),
      tree_(context.tree),
      manifest_writer_(manifest_writer),
      start_(start),
      step_log_(step_log),
      room_(tree_, scratch),
      name_operations_(context, manifest_writer, [this](Inode& inode) { wake(inode); }),
      hedger_(context, [this](Inode& inode) { wake(inode); }),
      delay_queue_(has_spare_processors() ? DelayQueue::Processors::plenty : DelayQueue::Processors::few) {
  if (start == Start::resumed) name_operations_.resume(*step_log);
  const TreeLock lock = tree_.lock();
  tree_.set_listener(this);
  timekeeper_ = start_thread([this] { keep_time(); });
}

Shipper::~Shipper() {
  {
    TreeLock lock = tree_.lock();
    stop(lock);
  }
  timekeeper_.join();
}

void Shipper::stop(TreeLock& lock) {
  stop_within(lock, Duration());
  progress_.wait(lock, [&] { return is_at_rest(); });
}

void Shipper::stop_within(TreeLock& lock, Duration time) {
  is_stopped_ = true;
  hedger_.abandon_all();
  alarm_.notify_all();
  progress_.notify_all();
  progress_.wait_for(lock, time, [&] { return is_at_rest(); });
}

void Shipper::pause(TreeLock& lock) {
  quiesce(lock);
  if (!std::exchange(is_held_, true)) ++waiting_for_lull_;
}

void Shipper::resume() {
  if (std::exchange(is_held_, false)) --waiting_for_lull_;
  start_workers();
}

ShipperState Shipper::mood() const {
  return {manifest_writer_.transaction(), is_draining_, waiting_for_room_ > 0,
          std::min(8 * mib, room_.capacity() / 8 + 1), tree_.options().first_slot};
}

// Large transfers leave some workers to the small ones, if there are any. Each has a buffer.
size_t Shipper::most_bulk() const {
  constexpr size_t most_buffers = 24;
  const size_t workers = context_.target.pool().limit();
  return queue_.startable(0) + handed_over_.size() == 0
             ? most_buffers
             : std::clamp<size_t>(workers - (workers + 3) / 4, 1, most_buffers);
}

WorkQueue::Job Shipper::job_for(const Inode& inode, const NextAction& order) {
  using Kind = WorkQueue::Kind;
  if (order.step == Step::fill) {
    const bool is_bulk = inode.content && inode.content->bytes(RangeLocation::local) >= bulk_size;
    return {is_bulk ? Kind::bulk_fill : Kind::small_fill, inode.id};
  }
  if (!inode.dir) return {Kind::other_name, inode.id, order.place.directory->id};
  return {Kind::directory_name, inode.id,
          order.step == Step::move ? directory_moves : order.place.directory->id};
}

void Shipper::on_changed(Inode& inode) {
  if (inode.hedge_partner() != no_inode) hedger_.call_off(inode);
  const bool is_dead = inode.names == nullptr && !inode.staging.location;
  const bool ripens =
      tree_.options().writer == WriterKind::job && inode.references.writers == 0 && !is_dead && !is_draining_;
  if (!ripens || waiting_for_room_ > 0) return wake(inode);
  if (std::exchange(inode.schedule.is_queued, true)) return;
  if (delay_queue_.empty()) alarm_.notify_one();
  wake_ripe(delay_queue_.add(inode.id, id_of(inode.parent()), Clock::now()));
}

// This frees those that are dead.
void Shipper::wake_ripe(const std::vector<InodeId>& ids) {
  for (const InodeId id : ids) {
    Inode& inode = tree_.get(id);
    inode.schedule.is_queued = false;
    wake(inode);
  }
}

// An entry that was crowded out gains nothing while the directories above it still wait.
void Shipper::ripen_early(const Inode& directory) {
  std::vector<InodeId> early;
  for (const Inode* at = &directory; at != nullptr; at = at->parent()) {
    const std::vector<InodeId> taken = delay_queue_.take_up_to(at->id, id_of(at->parent()));
    if (taken.empty()) break;
    early.insert(early.end(), taken.begin(), taken.end());
  }
  wake_ripe(early);
}

void Shipper::wake(Inode& inode) {
  if (!inode.schedule.is_queued && !inode.schedule.is_busy) dispatch(inode);
}

void Shipper::wake_all(const std::vector<InodeId>& ids) {
  for (const InodeId id : ids) {
    Inode* inode = tree_.find(id);
    inode != nullptr ? wake(*inode) : void(retry_queue_.note_success(id));
  }
}

void Shipper::wake_waiters(InodeId key) {
  const auto found = waiters_.extract(key);
  if (!found) return;
  waiting_ -= found.mapped().size();
  wake_all(found.mapped());
}

void Shipper::dispatch(Inode& inode) {
  const NextAction order = next_action(tree_, inode, mood());
  if (order.step == Step::await_directory || order.step == Step::await_moves) {
    ++waiting_;
    if (order.step == Step::await_moves) return waiters_[no_inode].push_back(inode.id);
    waiters_[order.place.directory->id].push_back(inode.id);
    return ripen_early(*order.place.directory);
  }
  // A directory is synced once, after its last change.
  if (order.step == Step::none || (order.step == Step::fill && queue_.has_lane(inode.id))) return rest(inode);
  inode.schedule.is_queued = true;
  queue_.add(job_for(inode, order));
  if (order.step == Step::create) consider_pens(*order.place.directory);
  start_workers();
}

void Shipper::rest(Inode& inode) {
  retry_queue_.note_success(inode.id);
  if (inode.references.writers > 0 && !std::exchange(inode.schedule.has_flush_timer, true)) {
    if (lingering_.empty()) alarm_.notify_one();
    lingering_.emplace_back(Clock::now() + lingering_time, inode.id);
  }
  if (inode.dir && inode.names == nullptr && !inode.staging.location &&
      inode.dir->sharding.shard_of == nullptr) {
    // Whatever waited for a directory that was removed has gone elsewhere.
    if (const auto stale = waiters_.extract(inode.id)) waiting_ -= stale.mapped().size();
  }
  tree_.release_if_dead(inode);
}

// Many files for one old directory would each wait their turn twice, to be created and to be renamed. Hidden
// subdirectories take the creates in parallel. Renames between directories take turns across the whole mount,
// so only one directory gets them.
void Shipper::consider_pens(Inode& directory) {
  constexpr size_t crowd = 128;
  constexpr size_t shards = 16;
  if (has_pens_ || start_ == Start::resumed || !directory.is_old() || queue_.files_in(directory.id) < crowd)
    return;
  has_pens_ = true;
  while (directory.dir->sharding.shards.size() < shards) {
    Inode& shard = tree_.add_inode(S_IFDIR | S_IRWXU);
    shard.dir->sharding.shard_of = &directory;
    shard.dir->properties.has_default_acl = directory.dir->properties.has_default_acl;
    directory.dir->sharding.shards.push_back(shard.id);
  }
  const std::deque<InodeId> files = queue_.clear_files(directory.id);
  wake_all(directory.dir->sharding.shards);
  for (const InodeId id : files) tree_.get(id).schedule.is_queued = false;
  wake_all({files.begin(), files.end()});
}

// Nothing ends before the fullest lane does. Workers beyond those that finish the rest in that time would
// only make each of its calls slower.
size_t Shipper::useful_workers() const {
  constexpr size_t fewest = 32;
  constexpr size_t round_trips_per_file = 3;
  const size_t lane = queue_.files_in_fullest();
  if (lane == 0 || queue_.has_bulk() || traffic_.bulk_transfers > 0) return SIZE_MAX;
  return std::max(fewest, round_trips_per_file * (queue_.size() + waiting_) / lane);
}

void Shipper::start_workers() {
  constexpr size_t most_tasks = 256;
  const size_t bulk_room =
      queue_.has_bulk() ? most_bulk() - std::min(most_bulk(), traffic_.bulk_transfers) : 0;
  const size_t spare = may_begin_visits() ? std::max(useful_workers(), busy_) - busy_ : 0;
  const size_t wanted = handed_over_.size() + std::min(queue_.startable(bulk_room), spare);
  for (; tasks_ < std::min(wanted, most_tasks); ++tasks_) context_.target.pool().submit([this] { work(); });
}

void Shipper::hurry() {
  wake_ripe(delay_queue_.take_all());
  wake_all({tree_.open_files.begin(), tree_.open_files.end()});
}

void Shipper::keep_time() {
  TreeLock lock = tree_.lock();
  while (!is_stopped_) {
    repair_if_due(lock);
    if (is_stopped_) break;
    const Clock::time_point now = Clock::now();
    wake_ripe(delay_queue_.take_ripe(now));
    while (!lingering_.empty() && lingering_.front().first <= now) {
      Inode* inode = tree_.find(lingering_.front().second);
      lingering_.pop_front();
      if (inode == nullptr) continue;
      inode->schedule.has_flush_timer = false;
      inode->schedule.is_flush_due =
          inode->references.writers > 0 && inode->content && inode->content->has_unshipped();
      wake(*inode);
    }
    wake_all(retry_queue_.due_for_retry());
    if (start_ != Start::resumed) hedger_.look_for_stragglers();
    start_workers();

    const bool has_work = busy_ > 0 || !delay_queue_.empty() || repairs_.is_wanted;
    const Clock::time_point next = std::min({has_work ? now + tick : now + 1h, retry_queue_.next_retry(),
                                             lingering_.empty() ? now + 1h : lingering_.front().first});
    alarm_.wait_until(lock, next);
  }
}

// Throws when there is no hope of it.
void Shipper::wait_for_progress(TreeLock& lock, Clock::time_point since_when) {
  const TargetOptions& target = context_.target.options();
  throw_if_hopeless();
  // A job that is being ended may still be writing what is to be kept.
  const bool may_cancel = is_draining_ || tree_.options().writer == WriterKind::tool;
  if (is_stopped_ || (may_cancel && target.cancelled())) throw Cancelled();
  const Duration retry_timeout = target.current_retry_timeout();
  if (retry_queue_.error() && since(since_when) >= retry_timeout &&
      retry_queue_.time_without_progress() >= retry_timeout) {
    // Retries may overlap for ever, so none begins now. A transfer that is still sending may yet succeed.
    retry_queue_.postpone(2 * tick);
    const bool may_be_mended = repairs_.is_wanted || repairs_.is_running;
    if (!may_be_mended && (is_idle() || since(traffic_.last_write) >= retry_timeout))
      throw IoError(*retry_queue_.error());
    repairs_.not_before = {};
  }
  before_blocking();
  progress_.wait_for(lock, tick);
}

BlockRef Shipper::store(TreeLock& lock, std::string_view& bytes) {
  if (BlockRef block = room_.try_to_store(lock, bytes)) return block;
  if (waiting_for_room_++ == 0) stalled_since_ = hoped_for_room_at_ = Clock::now();
  const ScopeExit over([&] {
    if (--waiting_for_room_ == 0) stalled_ += since(stalled_since_);
  });
  // Large writes go one at a time, or dozens would copy at once and starve the workers of processor time.
  std::unique_lock turn(turn_for_room_, std::defer_lock);
  if (bytes.size() >= large_write) (TreeUnlock(lock), turn.lock());
  BlockRef block = wait_for_room(lock, bytes);
  hoped_for_room_at_ = Clock::now();
  return block;
}

BlockRef Shipper::wait_for_room(TreeLock& lock, std::string_view& bytes) {
  for (;;) {
    if (BlockRef block = room_.try_to_store(lock, bytes)) return block;
    hurry();
    const bool is_stuck = is_idle() && !retry_queue_.error();
    if (!is_stuck) hoped_for_room_at_ = Clock::now();
    if (BlockRef block = is_stuck ? room_.try_to_store_in_memory(bytes) : nullptr) return block;
    if (since(hoped_for_room_at_) > 1s) {
      throw IoError(ENOSPC, "write to", "scratch", "it is full of --temp files, or of other people's");
    }
    // A writer that has been refused once is not kept waiting again.
    wait_for_progress(lock, {});
  }
}

void Shipper::wait_for_backlog(TreeLock& lock) {
  if (tree_.options().writer == WriterKind::job) return;
  if (fatal_) std::rethrow_exception(fatal_);
  while (statistics().backlog_entries > most_backlog_entries) wait_for_progress(lock, {});
}

void Shipper::quiesce(TreeLock& lock) {
  ++waiting_for_lull_;
  before_blocking();
  progress_.wait(lock, [&] { return busy_ == 0 && !repairs_.is_running; });
  --waiting_for_lull_;
  alarm_.notify_one();
}

uint32_t Shipper::probe_umask(TreeLock& lock, Inode& directory) {
  Inode& probe = tree_.add_inode(S_IFDIR);
  probe.schedule.is_busy = true;
  const ScopeExit over([&] {
    probe.schedule.is_busy = false;
    wake(probe);
  });
  return name_operations_.probe_umask(
      lock, probe,
      {&directory, slot_name(manifest_writer_.transaction(), tree_.options().first_slot + probe.id)});
}

void Shipper::drain(TreeLock& lock) {
  const Clock::time_point start = Clock::now();
  is_draining_ = true;
  const ScopeExit over([&] { is_draining_ = false; });
  retry_queue_.hurry();
  alarm_.notify_one();
  hurry();
  tree_.for_each([&](Inode& inode) { wake(inode); });
  while (!is_idle() || retry_queue_.error() || fatal_ || repairs_.is_wanted || repairs_.is_running)
    wait_for_progress(lock, start);
}

Statistics Shipper::statistics() const {
  Statistics statistics = tree_.totals();
  statistics.backlog_entries = std::min<uint64_t>(
      statistics.entries, queue_.size() + delay_queue_.size() + busy_ + waiting_ + retry_queue_.size());
  const auto busy_time = static_cast<double>((busy_time_ + (busy_ > 0 ? since(busy_since_) : 0us)).count());
  const auto time_for = [&](uint64_t left, uint64_t done) {
    return done == 0 ? 0 : busy_time * static_cast<double>(left) / static_cast<double>(done);
  };
  const uint64_t unsent =
      statistics.backlog_bytes - std::min<uint64_t>(statistics.backlog_bytes, traffic_.unsynced_bytes);
  statistics.drain_estimate = Duration(static_cast<int64_t>(std::max(
      time_for(statistics.backlog_entries, std::max<uint64_t>(visits_, statistics.backlog_bytes / bulk_size)),
      time_for(unsent, statistics.bytes - unsent))));
  statistics.scratch_wait_time = stalled_;
  statistics.workers = context_.target.workers();
  if (retry_queue_.error()) statistics.shipping_error = retry_queue_.error()->what();
  hedger_.describe(statistics);
  return statistics;
}

}  // namespace canny
