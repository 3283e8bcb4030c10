#include "txn/ship/shipper.hpp"

#include <algorithm>

#include "txn/api/transaction_errors.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/process.hpp"

namespace canny {

Shipper::Shipper(TreeContext& context, Scratch& scratch, ManifestWriter& manifest_writer, ShipperMode mode,
                 StagingJournal* journal)
    : context_(context),
      manifest_writer_(manifest_writer),
      state_(mode, context.target.root()),
      cache_(context.tree, scratch),
      scheduler_(context.tree, state_, cache_, manifest_writer.transaction(),
                 [this]() REQUIRES(tree_mutex) { workers_.start_tasks(); }),
      name_operations_(context, scheduler_, manifest_writer, journal),
      hedger_(context, scheduler_),
      repairer_(context, state_, scheduler_, name_operations_, hedger_, manifest_writer, journal),
      workers_(context, state_, scheduler_, cache_, name_operations_, hedger_, repairer_, manifest_writer),
      waiter_(context, state_, scheduler_, workers_, repairer_),
      back_pressure_(context.tree, state_, scheduler_, cache_, workers_, waiter_) {
  const TreeLock lock(context_.tree);
  context_.tree.set_listener(this);
  timer_thread_ = start_thread([this] { run_timer_thread(); });
}

Shipper::~Shipper() {
  {
    TreeLock lock(context_.tree);
    stop(lock);
  }
  timer_thread_.join();
}

void Shipper::run_timer_thread() {
  TreeLock lock(context_.tree);
  while (!state_.is_stopped) {
    repairer_.run_if_due(lock);
    if (state_.is_stopped) break;
    const Clock::time_point now = Clock::now();
    workers_.measure_speed();
    scheduler_.run_timers(now);
    // An object store hedges single requests instead of whole files.
    if (state_.mode != ShipperMode::resumed && context_.target.object_store() == nullptr)
      hedger_.hedge_slow_transfers();
    workers_.start_tasks();

    const bool must_poll =
        state_.running_tasks > 0 || scheduler_.has_delayed_entries() || repairer_.is_requested();
    const Duration max_sleep = must_poll ? tuning::shipper_tick : std::chrono::hours(1);
    state_.timer_wakeup.wait_until(lock, std::min(now + max_sleep, scheduler_.next_deadline()));
  }
}

void Shipper::on_changed(Inode& inode) {
  hedger_.cancel(inode);
  scheduler_.on_changed(inode);
}

BlockRef Shipper::store(TreeLock& lock, std::string_view& bytes) { return back_pressure_.store(lock, bytes); }

void Shipper::wait_for_backlog(TreeLock& lock) { back_pressure_.wait_for_backlog(lock); }

void Shipper::quiesce(TreeLock& lock) {
  ++state_.pause_requests;
  before_blocking();
  state_.progress.wait(
      lock, [&]() REQUIRES(tree_mutex) { return state_.running_tasks == 0 && !repairer_.is_running(); });
  --state_.pause_requests;
  state_.timer_wakeup.notify_one();
}

uint32_t Shipper::probe_umask(TreeLock& lock, Inode& directory) {
  Inode& probe = context_.tree.add_inode(S_IFDIR);
  probe.schedule.is_busy = true;
  const ScopeExit schedule_removal([&]() REQUIRES(tree_mutex) {
    probe.schedule.is_busy = false;
    scheduler_.wake(probe);
  });
  const uint64_t slot = context_.tree.options().first_slot + probe.id;
  return name_operations_.probe_umask(lock, probe,
                                      {&directory, slot_name(manifest_writer_.transaction(), slot)});
}

void Shipper::drain(TreeLock& lock) {
  const Clock::time_point start = Clock::now();
  state_.is_draining = true;
  const ScopeExit end_drain([&]() REQUIRES(tree_mutex) { state_.is_draining = false; });
  scheduler_.retry_queue().restart_backoff();
  state_.timer_wakeup.notify_one();
  scheduler_.end_delays();
  scheduler_.wake_all();
  while (!scheduler_.is_idle() || scheduler_.retry_queue().error() || state_.fatal_error ||
         repairer_.is_pending())
    waiter_.wait(lock, start);
}

void Shipper::drain_and_verify(TreeLock& lock) {
  repairer_.limit_further_losses(tuning::max_repairs_per_drain);
  const ScopeExit remove_limit([&]() REQUIRES(tree_mutex) { repairer_.remove_loss_limit(); });
  const Clock::time_point start = Clock::now();
  do {
    drain(lock);
    verify(lock, start);
  } while (repairer_.has_found_work() || !scheduler_.is_idle());
  throw_if_output_is_lost();
}

void Shipper::verify(TreeLock& lock, Clock::time_point waiting_since) {
  state_.is_draining = true;
  const ScopeExit end_drain([&]() REQUIRES(tree_mutex) { state_.is_draining = false; });
  repairer_.request_verification();
  while (repairer_.is_pending()) waiter_.wait(lock, waiting_since);
  waiter_.throw_if_failed();
  if (repairer_.error()) throw IoError(*repairer_.error());
}

// After a drain, an output can have unshipped changes only if canny no longer has its bytes.
void Shipper::throw_if_output_is_lost() const {
  std::vector<Problem> lost;
  context_.tree.for_each_touched([&](const Inode& inode) REQUIRES(tree_mutex) {
    const bool is_output = inode.is_old() ? inode.change.is_edited && inode.attributes.links > 0
                                          : inode.committed_name() != nullptr;
    if (!is_output || !has_unshipped_changes(inode)) return;
    lost.push_back(
        {ChangeTree::path_of(inode), inode.has_lost_bytes() ? lost_new_version : "was damaged in scratch"});
  });
  std::ranges::sort(lost, {}, &Problem::path);
  if (!lost.empty()) throw DataLoss(std::move(lost));
}

void Shipper::pause(TreeLock& lock) {
  quiesce(lock);
  if (is_paused_) return;
  is_paused_ = true;
  ++state_.pause_requests;
}

void Shipper::resume() {
  if (is_paused_) --state_.pause_requests;
  is_paused_ = false;
  workers_.start_tasks();
}

void Shipper::stop(TreeLock& lock) {
  stop_within(lock, Duration());
  state_.progress.wait(lock, [&]() REQUIRES(tree_mutex) { return has_come_to_rest(); });
  scheduler_.cancel_flush_timers();
}

void Shipper::stop_within(TreeLock& lock, Duration time) {
  state_.is_stopped = true;
  hedger_.abandon_transfers();
  state_.timer_wakeup.notify_all();
  state_.progress.notify_all();
  state_.progress.wait_for(lock, time, [&]() REQUIRES(tree_mutex) { return has_come_to_rest(); });
}

Statistics Shipper::statistics() const {
  Statistics statistics = context_.tree.totals();
  statistics.backlog_entries = back_pressure_.backlog_entries();
  statistics.drain_estimate = back_pressure_.drain_estimate();
  statistics.scratch_wait_time = back_pressure_.scratch_wait_time();
  statistics.workers = context_.target.best_worker_count();
  if (const auto& error = scheduler_.retry_queue().error()) statistics.shipping_error = error->what();
  hedger_.add_statistics(statistics);
  if (const ObjectStore* store = context_.target.object_store()) store->add_statistics(statistics);
  return statistics;
}

}  // namespace canny
