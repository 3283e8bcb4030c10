#include "txn/ship/workers.hpp"

#include <algorithm>
#include <cerrno>

#include "txn/api/tuning.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/scratch/segment.hpp"

namespace canny {

ShipWorkers::ShipWorkers(TreeContext& context, ShipperState& state, Scheduler& scheduler, ScratchCache& cache,
                         NameOperations& name_operations, Hedger& hedger, Repairer& repairer,
                         ManifestWriter& manifest_writer)
    : context_(context),
      state_(state),
      scheduler_(scheduler),
      cache_(cache),
      name_operations_(name_operations),
      hedger_(hedger),
      repairer_(repairer),
      manifest_writer_(manifest_writer) {}

size_t ShipWorkers::max_large_transfers() const {
  const size_t workers = context_.target.pool().limit();
  const bool has_small_work = scheduler_.work_queue().startable(0) + handed_over_.size() > 0;
  const size_t limit = context_.target.object_store() != nullptr ? tuning::max_large_object_transfers
                                                                 : tuning::max_large_transfers;
  if (!has_small_work) return limit;
  constexpr size_t divisor = tuning::small_transfer_share_divisor;
  const size_t reserved = (workers + divisor - 1) / divisor;
  return std::clamp<size_t>(workers - reserved, 1, limit);
}

// Shipping cannot end before the fullest directory is done. So use just enough workers to finish all other
// work in that time. Further workers would only slow down that directory's calls.
size_t ShipWorkers::useful_workers() const {
  if (context_.target.object_store() != nullptr) return SIZE_MAX;  // A create there sends no request.
  const WorkQueue& queue = scheduler_.work_queue();
  const size_t serial_creates = queue.files_in_fullest_directory();
  if (serial_creates == 0 || queue.has_large_transfers() || counters_.large_transfers > 0) return SIZE_MAX;
  const size_t round_trips = tuning::round_trips_per_file * (queue.size() + scheduler_.waiter_count());
  return std::max(tuning::min_useful_workers, round_trips / serial_creates);
}

// Returns true if the directory's creates will take longer than all other work. A file occupies its directory
// for one round trip, and a worker for at least two.
bool ShipWorkers::is_bottleneck(InodeId directory) const {
  const WorkQueue& queue = scheduler_.work_queue();
  const size_t files = queue.files_in(directory);
  return files > 0 && files * context_.target.pool().limit() >= 2 * queue.size();
}

void ShipWorkers::start_tasks() {
  const WorkQueue& queue = scheduler_.work_queue();
  size_t new_tasks = 0;
  if (state_.may_start_tasks()) {
    const size_t max_large = queue.has_large_transfers() ? max_large_transfers() : 0;
    const size_t startable = queue.startable(max_large - std::min(max_large, counters_.large_transfers));
    const size_t spare_workers = std::max(useful_workers(), state_.running_tasks) - state_.running_tasks;
    new_tasks = std::min(startable, spare_workers);
  }
  dispatcher_.order_up_to(std::min(handed_over_.size() + new_tasks, tuning::max_submitted_tasks));
}

void ShipWorkers::run() {
  TreeLock lock(context_.tree);
  dispatcher_.note_begun();
  if (std::optional<Task> task = find_task_to_finish(lock)) finish_task(lock, *task);
  start_tasks();
  if (state_.running_tasks == 0 || state_.is_scratch_full()) state_.progress.notify_all();
}

// As a rule, the worker that creates a file also writes it, and the next free worker takes over the
// directory. The bottleneck directory must not wait for a free worker. There, the worker hands the open file
// over to another worker, and creates the next file itself.
std::optional<ShipWorkers::Task> ShipWorkers::find_task_to_finish(TreeLock& lock) {
  if (!handed_over_.empty()) {
    Task task = std::move(handed_over_.front());
    handed_over_.pop_front();
    return task;
  }
  for (;;) {
    std::optional<Task> task = begin_task(lock);
    const bool should_hand_over = task && task->file && is_bottleneck(task->item.directory);
    if (!should_hand_over || handed_over_.size() >= tuning::max_handed_over_files) return task;
    handed_over_.push_back(std::move(*task));
  }
}

std::optional<ShipWorkers::Task> ShipWorkers::begin_task(TreeLock& lock) {
  if (!state_.may_start_tasks()) return std::nullopt;
  const bool allow_large_transfer =
      scheduler_.work_queue().has_large_transfers() && counters_.large_transfers < max_large_transfers();
  const std::optional<WorkItem> item = scheduler_.take_work(allow_large_transfer);
  if (!item) return std::nullopt;
  Task task{&context_.tree.get(item->inode), *item};
  task.inode->schedule.is_busy = true;
  start_tasks();

  if (state_.running_tasks == 0) {
    busy_since_ = Clock::now();
    state_.timer_wakeup.notify_one();
  }
  ++state_.running_tasks;
  run_step(task, [&]() REQUIRES(tree_mutex) { change_name(lock, task); });
  scheduler_.release_directory(item->directory);
  return task;
}

void ShipWorkers::finish_task(TreeLock& lock, Task& task) {
  Inode& inode = *task.inode;
  if (!task.has_failed && task.step != ShipStep::none)
    run_step(task, [&]() REQUIRES(tree_mutex) { change_contents(lock, task); });
  inode.schedule.is_busy = false;
  --state_.running_tasks;
  if (state_.running_tasks == 0) busy_time_ += since(busy_since_);
  ++finished_tasks_;
  if (task.has_failed) return;

  RetryQueue& retries = scheduler_.retry_queue();
  if (task.is_progress && task.step != ShipStep::none) retries.note_progress();
  const bool has_recovered = task.is_progress && retries.remove(task.item.inode);
  hedger_.finish_race_if_decided(inode);
  // The hedger may have freed the inode, so it is woken by its id.
  scheduler_.wake(std::vector{task.item.inode});
  // A retry has succeeded, so the outage is probably over, and all other failed inodes may try again.
  if (has_recovered && scheduler_.work_queue().size() == 0) scheduler_.wake(retries.all());
}

void ShipWorkers::run_step(Task& task, const std::function<void()>& step) {
  Inode& inode = *task.inode;
  const bool was_draining = state_.is_draining;
  try {
    step();
    return;
  } catch (const IoError& error) {
    if (task.step == ShipStep::create && scheduler_.give_up_if_shard(inode)) {
      task.step = ShipStep::none;
      return;
    }
    handle_failure(task, error);
  } catch (const ScratchDamage& damage) {
    // Other files can still ship, and the job may yet rewrite or remove this one. If it does not, the end of
    // the drain reports the file as lost.
    log::debug("{}: {}", escape(ChangeTree::path_of(inode)), damage.what());
    hedger_.cancel(inode);
    scheduler_.retry_queue().remove(inode.id);
    // The drain could not wake this inode while it was busy, and the job may have changed it since the read.
    if (state_.is_draining && !was_draining) {
      task.step = ShipStep::none;
      return;
    }
  } catch (const std::exception&) {
    state_.record_fatal_error();
  }
  task.has_failed = true;
}

void ShipWorkers::handle_failure(const Task& task, const IoError& error) {
  Inode& inode = *task.inode;
  if (inode.names == nullptr) hedger_.cancel(inode);
  if (error.code() == EXDEV && inode.dir && task.step == ShipStep::rename) {
    repairer_.request_restaging(inode);
    return;
  }
  if (is_gone(error) || error.code() == ENOTDIR) repairer_.request();
  scheduler_.retry_queue().add(inode.id, error.restated("write", ChangeTree::path_of(inode)));
  state_.timer_wakeup.notify_one();
}

void ShipWorkers::change_name(TreeLock& lock, Task& task) {
  Inode& inode = *task.inode;
  hedger_.prepare_copy(lock, inode);

  // The writer may have changed the inode since it was queued. If so, finish_task() schedules it again.
  const NextAction action = scheduler_.next_action_for(inode);
  if (state_.is_stopped || action.step == ShipStep::none || action.is_wait()) return;
  if (Scheduler::work_item_for(inode, action).directory != task.item.directory) return;

  task.step = action.step;
  task.is_progress = !inode.staging.may_not_exist && !(inode.dir && action.step == ShipStep::transfer);
  switch (action.step) {
    case ShipStep::create: task.file = name_operations_.create(lock, inode, action.location); break;
    case ShipStep::rename: name_operations_.rename(lock, inode, action.location); break;
    case ShipStep::remove: name_operations_.remove(lock, inode); break;
    default: break;
  }
}

void ShipWorkers::change_contents(TreeLock& lock, Task& task) {
  Inode& inode = *task.inode;
  if (inode.dir && task.step != ShipStep::transfer) scheduler_.wake_waiters_for(inode);

  // A file that was just created is written at once, unless it has to queue behind other large transfers.
  const bool is_large =
      Scheduler::work_item_for(inode, {ShipStep::transfer}).kind == WorkItem::Kind::large_transfer;
  const bool may_transfer_now =
      !is_large || counters_.large_transfers < max_large_transfers() || inode.hedge_partner() != no_inode;
  if (task.step == ShipStep::transfer || (task.file && may_transfer_now && state_.may_start_tasks())) {
    if (is_large) ++counters_.large_transfers;
    const ScopeExit uncount([&]() REQUIRES(tree_mutex) {
      if (is_large) --counters_.large_transfers;
    });
    transfer(lock, inode, std::exchange(task.file, std::nullopt));
  } else if (task.file) {
    const TreeUnlock unlocked(lock);
    task.file.reset();
  }
  if (!inode.dir || task.step != ShipStep::transfer) manifest_writer_.record(inode);
}

void ShipWorkers::transfer(TreeLock& lock, Inode& inode, std::optional<File> file) {
  if (!inode.is_file()) {
    transfer_attributes(context_, lock, inode, state_.is_draining);
    if (!inode.dir) scheduler_.wake(*inode.staging.location.directory);
    return;
  }
  FileTransfer file_transfer(context_, cache_, inode, counters_);
  hedger_.on_transfer_begin(file_transfer);
  const ScopeExit report_end([&]() REQUIRES(tree_mutex) { hedger_.on_transfer_end(file_transfer); });
  const bool was_draining = state_.is_draining;
  file_transfer.run(lock, std::move(file), was_draining, [&]() REQUIRES(tree_mutex) {
    scheduler_.retry_queue().note_progress();
    // Only a transfer that began during the drain completes a file that is still open.
    if (state_.is_draining != was_draining) return false;
    if (state_.is_scratch_full()) state_.progress.notify_all();
    // An open file may grow for ever, so yield if other work is queued.
    const bool should_yield =
        inode.references.writers > 0 && scheduler_.work_queue().size() + handed_over_.size() > 0;
    return state_.may_start_tasks() && !should_yield &&
           scheduler_.next_action_for(inode).step == ShipStep::transfer;
  });

  ObjectStore* store = context_.target.object_store();
  const Dentry* name = inode.committed_name();
  // The metadata of a file with a checksum is known only at the commit.
  if (store != nullptr && name != nullptr && inode.attributes.size >= tuning::min_chunk_size &&
      inode.references.writers == 0 && !has_unshipped_changes(inode) && !context_.tree.options().checksums) {
    store->prepare_object(manifest_writer_.transaction(), inode.staging.location.name,
                          ChangeTree::path_of(*name->directory, name->text));
  }
}

void ShipWorkers::measure_speed() {
  const Duration busy_time = busy_time_ + (state_.running_tasks > 0 ? since(busy_since_) : Duration());
  estimator_.record({busy_time, counters_.sent_bytes, finished_tasks_});
}

Duration ShipWorkers::estimate_drain_time(uint64_t bytes, uint64_t entries) const {
  return estimator_.time_for(bytes - std::min<uint64_t>(bytes, counters_.unsynced_bytes), entries);
}

}  // namespace canny
