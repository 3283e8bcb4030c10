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
bool Shipper::outlasts_the_rest(NodeId lane) const {
  const size_t files = agenda_.files_in(lane);
  return files > 0 && files * model_.site.pool().limit() >= 2 * agenda_.size();
}

std::optional<Shipper::Visit> Shipper::begin_visit(TreeLock& lock) {
  const bool may_be_bulk = agenda_.has_bulk() && traffic_.bulk_transfers < most_bulk();
  const std::optional<Agenda::Job> job = may_begin_visits() ? agenda_.take(may_be_bulk) : std::nullopt;
  if (!job) return std::nullopt;
  start_workers();

  Visit visit{&tree_.get(job->node), *job};
  visit.node->staging.is_queued = false;
  visit.node->staging.is_busy = true;
  if (busy_++ == 0) {
    busy_since_ = Clock::now();
    alarm_.notify_one();
  }
  attempt(visit, [&] { change_name(lock, visit); });
  free_lane(job->lane);
  return visit;
}

void Shipper::end_visit(TreeLock& lock, Visit& visit) {
  Node& node = *visit.node;
  if (!visit.has_failed && visit.step != Step::none) attempt(visit, [&] { change_contents(lock, visit); });
  node.staging.is_busy = false;
  if (--busy_ == 0) busy_time_ += since(busy_since_);
  ++visits_;
  if (visit.has_failed) return;

  if (visit.is_progress && visit.step != Step::none) troubles_.note_progress();
  const bool has_recovered = visit.is_progress && troubles_.note_success(visit.job.node);
  hedger_.judge(node);
  wake_all({visit.job.node});
  if (has_recovered && agenda_.size() == 0) wake_all(troubles_.all());
}

void Shipper::attempt(Visit& visit, const std::function<void()>& part) {
  Node& node = *visit.node;
  try {
    return part();
  } catch (const IoError& error) {
    note_failure(visit, error);
  } catch (const ScratchDamage& damage) {
    // The rest can still ship, and the job may yet rewrite or remove this file. The end of the drain names
    // it.
    log::debug("{}: {}", escape(ChangeTree::path_of(node)), damage.what());
    hedger_.call_off(node);
    troubles_.note_success(node.id);
  } catch (const std::exception&) {
    if (!fatal_) fatal_ = std::current_exception();
  }
  visit.has_failed = true;
}

void Shipper::note_failure(Visit& visit, const IoError& error) {
  Node& node = *visit.node;
  if (node.names == nullptr) hedger_.call_off(node);
  const bool is_unmovable = error.code() == EXDEV && node.folder && visit.step == Step::move;
  if (is_unmovable || is_gone(error) || error.code() == ENOTDIR) request_repair();
  if (is_unmovable) {
    repairs_.unmovable.insert(node.id);
    return;
  }
  troubles_.note_failure(node.id, IoError(error.code(), "write", ChangeTree::path_of(node)));
  alarm_.notify_one();
}

void Shipper::free_lane(NodeId lane) {
  if (lane == no_node) return;
  agenda_.free_lane(lane);
  if (Node* directory = agenda_.has_lane(lane) ? nullptr : tree_.find(lane)) wake(*directory);
  start_workers();
}

void Shipper::change_name(TreeLock& lock, Visit& visit) {
  Node& node = *visit.node;
  hedger_.equip(lock, node);
  const Order order = next_order(tree_, node, mood());
  if (is_stopped_ || order.step < Step::create || job_for(node, order).lane != visit.job.lane)
    return;  // Things have changed.

  visit.step = order.step;
  visit.is_progress = !node.staging.is_unsure && !(node.folder && order.step == Step::fill);
  if (order.step == Step::create) visit.file = placement_.create(lock, node, order.place);
  if (order.step == Step::move) placement_.move(lock, node, order.place);
  if (order.step == Step::remove) placement_.remove(lock, node);
}

void Shipper::change_contents(TreeLock& lock, Visit& visit) {
  Node& node = *visit.node;
  if (node.folder && visit.step != Step::fill) {
    wake_waiters(node.id);
    wake_waiters(no_node);
  }
  const bool is_bulk = job_for(node, {Step::fill}).kind == Agenda::Kind::bulk_fill;
  const bool has_turn = !is_bulk || traffic_.bulk_transfers < most_bulk() || node.staging.rival != no_node;
  if (visit.step == Step::fill || (visit.file && has_turn && may_begin_visits())) {
    traffic_.bulk_transfers += is_bulk ? 1 : 0;
    const Finally over([&] { traffic_.bulk_transfers -= is_bulk ? 1 : 0; });
    fill(lock, node, std::exchange(visit.file, std::nullopt));
  } else if (visit.file) {
    const Unlocked unlocked(lock);
    visit.file.reset();
  }
  if (!node.folder || visit.step != Step::fill) logbook_.record(node);
}

void Shipper::fill(TreeLock& lock, Node& node, std::optional<File> file) {
  if (!node.is_file()) {
    finish_entry(model_, lock, node, is_draining_);
    if (!node.folder) wake(*node.staging.place.directory);
    return;
  }
  Transfer transfer(model_, room_, node, traffic_);
  hedger_.begin(transfer);
  const Finally over([&] { hedger_.end(transfer); });
  const bool was_draining = is_draining_;
  transfer.run(lock, std::move(file), was_draining, [&] {
    troubles_.note_progress();
    // Only a transfer that began in the drain finishes a file that is still open.
    if (is_draining_ != was_draining) return false;
    if (waiting_for_room_ > 0) progress_.notify_all();
    // An open file never runs dry, so it makes way for others.
    const bool makes_way =
        waiting_for_lull_ > 0 || (node.writers > 0 && agenda_.size() + handed_over_.size() > 0);
    return !is_stopped_ && !makes_way && next_order(tree_, node, mood()).step == Step::fill;
  });
}

}  // namespace canny
