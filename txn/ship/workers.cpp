// What the shipper's workers do.
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/scratch/segment.hpp"
#include "txn/ship/shipper.hpp"

namespace canny {

void Shipper::work() {
  TreeLock lock = tree_.lock();
  --tasks_;
  if (std::optional<Visit> visit = visit_to_end(lock)) end_visit(lock, *visit);
  start_workers();
  if (busy_ == 0 || waiting_for_room_ > 0) progress_.notify_all();
}

// As a rule the worker that made a file fills it too, and the next free one takes over the lane. But a lane
// that will outlast all other work must not wait for that, so there the worker leaves the file, and looks for
// more.
std::optional<Shipper::Visit> Shipper::visit_to_end(TreeLock& lock) {
  constexpr size_t most_handed_over = 4;
  if (!handed_over_.empty()) {
    Visit visit = std::move(handed_over_.front());
    handed_over_.pop_front();
    return visit;
  }
  for (;;) {
    std::optional<Visit> visit = begin_visit(lock);
    const bool is_urgent = visit && visit->file && outlasts_the_rest(visit->job.lane);
    if (!is_urgent || handed_over_.size() >= most_handed_over) return visit;
    handed_over_.push_back(std::move(*visit));
  }
}

// A file holds its lane for one round trip, and a worker for at least two.
bool Shipper::outlasts_the_rest(InodeId lane) const {
  const size_t files = queue_.files_in(lane);
  return files > 0 && files * context_.target.pool().limit() >= 2 * queue_.size();
}

std::optional<Shipper::Visit> Shipper::begin_visit(TreeLock& lock) {
  const bool may_be_bulk = queue_.has_bulk() && traffic_.bulk_transfers < most_bulk();
  const std::optional<WorkQueue::Job> job = may_begin_visits() ? queue_.take(may_be_bulk) : std::nullopt;
  if (!job) return std::nullopt;
  start_workers();

  Visit visit{&tree_.get(job->inode), *job};
  visit.inode->schedule.is_queued = false;
  visit.inode->schedule.is_busy = true;
  if (busy_++ == 0) {
    busy_since_ = Clock::now();
    alarm_.notify_one();
  }
  attempt(visit, [&] { change_name(lock, visit); });
  free_lane(job->lane);
  return visit;
}

void Shipper::end_visit(TreeLock& lock, Visit& visit) {
  Inode& inode = *visit.inode;
  if (!visit.has_failed && visit.step != Step::none) attempt(visit, [&] { change_contents(lock, visit); });
  inode.schedule.is_busy = false;
  if (--busy_ == 0) busy_time_ += since(busy_since_);
  ++visits_;
  if (visit.has_failed) return;

  if (visit.is_progress && visit.step != Step::none) retry_queue_.note_progress();
  const bool has_recovered = visit.is_progress && retry_queue_.note_success(visit.job.inode);
  hedger_.judge(inode);
  wake_all({visit.job.inode});
  if (has_recovered && queue_.size() == 0) wake_all(retry_queue_.all());
}

void Shipper::attempt(Visit& visit, const std::function<void()>& part) {
  Inode& inode = *visit.inode;
  try {
    return part();
  } catch (const IoError& error) {
    note_failure(visit, error);
  } catch (const ScratchDamage& damage) {
    // The rest can still ship, and the job may yet rewrite or remove this file. The end of the drain names
    // it.
    log::debug("{}: {}", escape(ChangeTree::path_of(inode)), damage.what());
    hedger_.call_off(inode);
    retry_queue_.note_success(inode.id);
  } catch (const std::exception&) {
    if (!fatal_) fatal_ = std::current_exception();
  }
  visit.has_failed = true;
}

void Shipper::note_failure(Visit& visit, const IoError& error) {
  Inode& inode = *visit.inode;
  if (inode.names == nullptr) hedger_.call_off(inode);
  const bool is_unmovable = error.code() == EXDEV && inode.dir && visit.step == Step::move;
  if (is_unmovable || is_gone(error) || error.code() == ENOTDIR) request_repair();
  if (is_unmovable) {
    repairs_.unmovable.insert(inode.id);
    return;
  }
  retry_queue_.note_failure(inode.id, IoError(error.code(), "write", ChangeTree::path_of(inode)));
  alarm_.notify_one();
}

void Shipper::free_lane(InodeId lane) {
  if (lane == no_inode) return;
  queue_.free_lane(lane);
  if (Inode* directory = queue_.has_lane(lane) ? nullptr : tree_.find(lane)) wake(*directory);
  start_workers();
}

void Shipper::change_name(TreeLock& lock, Visit& visit) {
  Inode& inode = *visit.inode;
  hedger_.equip(lock, inode);
  const NextAction order = next_action(tree_, inode, mood());
  if (is_stopped_ || order.step < Step::create || job_for(inode, order).lane != visit.job.lane)
    return;  // Things have changed.

  visit.step = order.step;
  visit.is_progress = !inode.staging.may_not_exist && !(inode.dir && order.step == Step::fill);
  if (order.step == Step::create) visit.file = name_operations_.create(lock, inode, order.place);
  if (order.step == Step::move) name_operations_.move(lock, inode, order.place);
  if (order.step == Step::remove) name_operations_.remove(lock, inode);
}

void Shipper::change_contents(TreeLock& lock, Visit& visit) {
  Inode& inode = *visit.inode;
  if (inode.dir && visit.step != Step::fill) {
    wake_waiters(inode.id);
    wake_waiters(no_inode);
  }
  const bool is_bulk = job_for(inode, {Step::fill}).kind == WorkQueue::Kind::bulk_fill;
  const bool has_turn =
      !is_bulk || traffic_.bulk_transfers < most_bulk() || inode.hedge_partner() != no_inode;
  if (visit.step == Step::fill || (visit.file && has_turn && may_begin_visits())) {
    traffic_.bulk_transfers += is_bulk ? 1 : 0;
    const ScopeExit over([&] { traffic_.bulk_transfers -= is_bulk ? 1 : 0; });
    fill(lock, inode, std::exchange(visit.file, std::nullopt));
  } else if (visit.file) {
    const TreeUnlock unlocked(lock);
    visit.file.reset();
  }
  if (!inode.dir || visit.step != Step::fill) manifest_writer_.record(inode);
}

void Shipper::fill(TreeLock& lock, Inode& inode, std::optional<File> file) {
  if (!inode.is_file()) {
    finish_entry(context_, lock, inode, is_draining_);
    if (!inode.dir) wake(*inode.staging.location.directory);
    return;
  }
  FileTransfer transfer(context_, room_, inode, traffic_);
  hedger_.begin(transfer);
  const ScopeExit over([&] { hedger_.end(transfer); });
  const bool was_draining = is_draining_;
  transfer.run(lock, std::move(file), was_draining, [&] {
    retry_queue_.note_progress();
    // Only a transfer that began in the drain finishes a file that is still open.
    if (is_draining_ != was_draining) return false;
    if (waiting_for_room_ > 0) progress_.notify_all();
    // An open file never runs dry, so it makes way for others.
    const bool makes_way =
        waiting_for_lull_ > 0 || (inode.references.writers > 0 && queue_.size() + handed_over_.size() > 0);
    return !is_stopped_ && !makes_way && next_action(tree_, inode, mood()).step == Step::fill;
  });
}

}  // namespace canny
