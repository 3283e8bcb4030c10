// What the shipper's workers do.
#include "txn/ship/shipper.hpp"

namespace canny {

void Shipper::work() {
  TreeLock lock = tree_.lock();
  --tasks_;
  std::optional<Agenda::Job> job;
  if (!is_stopped_ && waiting_for_lull_ == 0)
    job = agenda_.take(agenda_.has_bulk() && traffic_.bulk_transfers < most_bulk());
  if (!job) return progress_.notify_all();

  Node& node = tree_.get(job->node);
  const NodeId id = node.id;
  node.staging.is_queued = false;
  node.staging.is_busy = true;
  if (busy_++ == 0) {
    busy_since_ = Clock::now();
    alarm_.notify_one();
  }
  bool has_failed = true;
  try {
    visit(lock, node, *job);
    has_failed = false;
  } catch (const IoError& error) {
    if (node.names == nullptr) hedger_.call_off(node);
    troubles_.note_failure(id, IoError(error.code(), "write", ChangeTree::path_of(node)));
    alarm_.notify_one();
  } catch (const std::exception&) {
    if (!fatal_) fatal_ = std::current_exception();
  }
  free_lane(*job);
  node.staging.is_busy = false;
  if (--busy_ == 0) busy_time_ += since(busy_since_);
  ++visits_;

  if (!has_failed) {
    const bool has_recovered = troubles_.note_success(id);
    hedger_.judge(node);
    wake_all({id});
    if (has_recovered && agenda_.size() == 0) wake_all(troubles_.all());
  }
  start_workers();
  if (busy_ == 0 || waiting_for_room_ > 0) progress_.notify_all();
}

void Shipper::free_lane(Agenda::Job& job) {
  const NodeId lane = std::exchange(job.lane, no_node);
  if (lane == no_node) return;
  agenda_.free_lane(lane);
  if (Node* directory = agenda_.has_lane(lane) ? nullptr : tree_.find(lane)) wake(*directory);
  start_workers();
}

void Shipper::visit(TreeLock& lock, Node& node, Agenda::Job& job) {
  hedger_.equip(lock, node);
  const Order order = next_order(tree_, node, mood());
  if (order.step < Step::create || job_for(node, order).lane != job.lane) return;  // Things have changed.

  std::optional<File> file;
  if (order.step == Step::create) file = placement_.create(lock, node, order.place);
  if (order.step == Step::move) placement_.move(lock, node, order.place);
  if (order.step == Step::remove) placement_.remove(lock, node);
  free_lane(job);
  if (node.folder && order.step != Step::fill) {
    wake_waiters(node.id);
    wake_waiters(no_node);
  }

  // The worker that made a file fills it too, while another takes over the lane.
  const bool is_bulk = job_for(node, {Step::fill}).kind == Agenda::Kind::bulk_fill;
  if (order.step == Step::fill ||
      (file && (!is_bulk || traffic_.bulk_transfers < most_bulk() || node.staging.rival != no_node))) {
    traffic_.bulk_transfers += is_bulk ? 1 : 0;
    const Finally over([&] { traffic_.bulk_transfers -= is_bulk ? 1 : 0; });
    fill(lock, node, std::move(file));
  } else if (file) {
    const Unlocked unlocked(lock);
    file.reset();
  }
  if (!node.folder || order.step != Step::fill) logbook_.record(node);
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
    // Only a transfer that began in the drain finishes a file that is still open.
    if (is_draining_ != was_draining) return false;
    if (waiting_for_room_ > 0) progress_.notify_all();
    // An open file never runs dry, so it makes way for others.
    const bool makes_way = waiting_for_lull_ > 0 || (node.writers > 0 && agenda_.size() > 0);
    return !is_stopped_ && !makes_way && next_order(tree_, node, mood()).step == Step::fill;
  });
}

}  // namespace canny
