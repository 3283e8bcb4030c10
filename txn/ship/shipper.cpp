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
constexpr NodeId directory_moves = UINT64_MAX;

NodeId id_of(const Node* node) { return node != nullptr ? node->id : no_node; }

}  // namespace

Shipper::Shipper(Model& model, Scratch& scratch, Logbook& logbook, Start start, StepLog* step_log)
    : model_(model),
      tree_(model.tree),
      logbook_(logbook),
      start_(start),
      step_log_(step_log),
      room_(tree_, scratch),
      placement_(model, logbook, [this](Node& node) { wake(node); }),
      hedger_(model, [this](Node& node) { wake(node); }),
      ripening_(has_spare_processors() ? Ripening::Processors::plenty : Ripening::Processors::few) {
  if (start == Start::resumed) placement_.resume(*step_log);
  const TreeLock lock = tree_.lock();
  tree_.set_courier(this);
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

void Shipper::hold_still(TreeLock& lock) {
  wait_for_lull(lock);
  if (!std::exchange(is_held_, true)) ++waiting_for_lull_;
}

void Shipper::go_on() {
  if (std::exchange(is_held_, false)) --waiting_for_lull_;
  start_workers();
}

Mood Shipper::mood() const {
  return {logbook_.transaction(), is_draining_, waiting_for_room_ > 0,
          std::min(8 * mib, room_.capacity() / 8 + 1), tree_.options().first_slot};
}

// Large transfers leave some workers to the small ones, if there are any. Each has a buffer.
size_t Shipper::most_bulk() const {
  constexpr size_t most_buffers = 24;
  const size_t workers = model_.site.pool().limit();
  return agenda_.startable(0) + handed_over_.size() == 0
             ? most_buffers
             : std::clamp<size_t>(workers - (workers + 3) / 4, 1, most_buffers);
}

Agenda::Job Shipper::job_for(const Node& node, const Order& order) {
  using Kind = Agenda::Kind;
  if (order.step == Step::fill) {
    const bool is_bulk = node.content && node.content->bytes(Where::local) >= bulk_size;
    return {is_bulk ? Kind::bulk_fill : Kind::small_fill, node.id};
  }
  if (!node.folder) return {Kind::other_name, node.id, order.place.directory->id};
  return {Kind::directory_name, node.id,
          order.step == Step::move ? directory_moves : order.place.directory->id};
}

void Shipper::notice(Node& node) {
  if (node.staging.rival != no_node) hedger_.call_off(node);
  const bool is_dead = node.names == nullptr && !node.staging.place;
  const bool ripens = tree_.options().writer == Writer::job && node.writers == 0 && !is_dead && !is_draining_;
  if (!ripens || waiting_for_room_ > 0) return wake(node);
  if (std::exchange(node.staging.is_queued, true)) return;
  if (ripening_.empty()) alarm_.notify_one();
  wake_ripe(ripening_.add(node.id, id_of(node.parent()), Clock::now()));
}

// This frees those that are dead.
void Shipper::wake_ripe(const std::vector<NodeId>& ids) {
  for (const NodeId id : ids) {
    Node& node = tree_.get(id);
    node.staging.is_queued = false;
    wake(node);
  }
}

// An entry that was crowded out gains nothing while the directories above it still wait.
void Shipper::ripen_early(const Node& directory) {
  std::vector<NodeId> early;
  for (const Node* at = &directory; at != nullptr; at = at->parent()) {
    const std::vector<NodeId> taken = ripening_.take_up_to(at->id, id_of(at->parent()));
    if (taken.empty()) break;
    early.insert(early.end(), taken.begin(), taken.end());
  }
  wake_ripe(early);
}

void Shipper::wake(Node& node) {
  if (!node.staging.is_queued && !node.staging.is_busy) dispatch(node);
}

void Shipper::wake_all(const std::vector<NodeId>& ids) {
  for (const NodeId id : ids) {
    Node* node = tree_.find(id);
    node != nullptr ? wake(*node) : void(troubles_.note_success(id));
  }
}

void Shipper::wake_waiters(NodeId key) {
  const auto found = waiters_.extract(key);
  if (!found) return;
  waiting_ -= found.mapped().size();
  wake_all(found.mapped());
}

void Shipper::dispatch(Node& node) {
  const Order order = next_order(tree_, node, mood());
  if (order.step == Step::await_directory || order.step == Step::await_moves) {
    ++waiting_;
    if (order.step == Step::await_moves) return waiters_[no_node].push_back(node.id);
    waiters_[order.place.directory->id].push_back(node.id);
    return ripen_early(*order.place.directory);
  }
  // A directory is synced once, after its last change.
  if (order.step == Step::none || (order.step == Step::fill && agenda_.has_lane(node.id))) return rest(node);
  node.staging.is_queued = true;
  agenda_.add(job_for(node, order));
  if (order.step == Step::create) consider_pens(*order.place.directory);
  start_workers();
}

void Shipper::rest(Node& node) {
  troubles_.note_success(node.id);
  if (node.writers > 0 && !std::exchange(node.staging.is_lingering, true)) {
    if (lingering_.empty()) alarm_.notify_one();
    lingering_.emplace_back(Clock::now() + lingering_time, node.id);
  }
  if (node.folder && node.names == nullptr && !node.staging.place && node.folder->pen_of == nullptr) {
    // Whatever waited for a directory that was removed has gone elsewhere.
    if (const auto stale = waiters_.extract(node.id)) waiting_ -= stale.mapped().size();
  }
  tree_.release_if_dead(node);
}

// Many files for one old directory would each wait their turn twice, to be created and to be renamed. Hidden
// subdirectories take the creates in parallel. Renames between directories take turns across the whole mount,
// so only one directory gets them.
void Shipper::consider_pens(Node& directory) {
  constexpr size_t crowd = 128;
  constexpr size_t pens = 16;
  if (has_pens_ || start_ == Start::resumed || !directory.is_old() || agenda_.files_in(directory.id) < crowd)
    return;
  has_pens_ = true;
  while (directory.folder->pens.size() < pens) {
    Node& pen = tree_.add_node(S_IFDIR | S_IRWXU);
    pen.folder->pen_of = &directory;
    pen.folder->has_default_acl = directory.folder->has_default_acl;
    directory.folder->pens.push_back(pen.id);
  }
  const std::deque<NodeId> files = agenda_.clear_files(directory.id);
  wake_all(directory.folder->pens);
  for (const NodeId id : files) tree_.get(id).staging.is_queued = false;
  wake_all({files.begin(), files.end()});
}

// Nothing ends before the fullest lane does. Workers beyond those that finish the rest in that time would
// only make each of its calls slower.
size_t Shipper::useful_workers() const {
  constexpr size_t fewest = 32;
  constexpr size_t round_trips_per_file = 3;
  const size_t lane = agenda_.files_in_fullest();
  if (lane == 0 || agenda_.has_bulk() || traffic_.bulk_transfers > 0) return SIZE_MAX;
  return std::max(fewest, round_trips_per_file * (agenda_.size() + waiting_) / lane);
}

void Shipper::start_workers() {
  constexpr size_t most_tasks = 256;
  const size_t bulk_room =
      agenda_.has_bulk() ? most_bulk() - std::min(most_bulk(), traffic_.bulk_transfers) : 0;
  const size_t spare = may_begin_visits() ? std::max(useful_workers(), busy_) - busy_ : 0;
  const size_t wanted = handed_over_.size() + std::min(agenda_.startable(bulk_room), spare);
  for (; tasks_ < std::min(wanted, most_tasks); ++tasks_) model_.site.pool().submit([this] { work(); });
}

void Shipper::hurry() {
  wake_ripe(ripening_.take_all());
  wake_all({tree_.open_files.begin(), tree_.open_files.end()});
}

void Shipper::keep_time() {
  TreeLock lock = tree_.lock();
  while (!is_stopped_) {
    repair_if_due(lock);
    if (is_stopped_) break;
    const Clock::time_point now = Clock::now();
    wake_ripe(ripening_.take_ripe(now));
    while (!lingering_.empty() && lingering_.front().first <= now) {
      Node* node = tree_.find(lingering_.front().second);
      lingering_.pop_front();
      if (node == nullptr) continue;
      node->staging.is_lingering = false;
      node->staging.is_overdue = node->writers > 0 && node->content && node->content->has_unshipped();
      wake(*node);
    }
    wake_all(troubles_.due_for_retry());
    if (start_ != Start::resumed) hedger_.look_for_stragglers();
    start_workers();

    const bool has_work = busy_ > 0 || !ripening_.empty() || repairs_.is_wanted;
    const Clock::time_point next = std::min({has_work ? now + tick : now + 1h, troubles_.next_retry(),
                                             lingering_.empty() ? now + 1h : lingering_.front().first});
    alarm_.wait_until(lock, next);
  }
}

// Throws when there is no hope of it.
void Shipper::wait_for_progress(TreeLock& lock, Clock::time_point since_when) {
  const Target& target = model_.site.target();
  throw_if_hopeless();
  // A job that is being ended may still be writing what is to be kept.
  const bool may_cancel = is_draining_ || tree_.options().writer == Writer::tool;
  if (is_stopped_ || (may_cancel && target.cancelled())) throw Cancelled();
  const Duration patience = target.patience_now();
  if (troubles_.error() && since(since_when) >= patience && troubles_.time_without_progress() >= patience) {
    // Retries may overlap for ever, so none begins now. A transfer that is still sending may yet succeed.
    troubles_.postpone(2 * tick);
    const bool may_be_mended = repairs_.is_wanted || repairs_.is_running;
    if (!may_be_mended && (is_idle() || since(traffic_.last_write) >= patience))
      throw IoError(*troubles_.error());
    repairs_.not_before = {};
  }
  about_to_wait();
  progress_.wait_for(lock, tick);
}

BlockRef Shipper::store(TreeLock& lock, std::string_view& bytes) {
  if (BlockRef block = room_.try_to_store(lock, bytes)) return block;
  if (waiting_for_room_++ == 0) stalled_since_ = hoped_for_room_at_ = Clock::now();
  const Finally over([&] {
    if (--waiting_for_room_ == 0) stalled_ += since(stalled_since_);
  });
  // Large writes go one at a time, or dozens would copy at once and starve the workers of processor time.
  std::unique_lock turn(turn_for_room_, std::defer_lock);
  if (bytes.size() >= large_write) (Unlocked(lock), turn.lock());
  BlockRef block = wait_for_room(lock, bytes);
  hoped_for_room_at_ = Clock::now();
  return block;
}

BlockRef Shipper::wait_for_room(TreeLock& lock, std::string_view& bytes) {
  for (;;) {
    if (BlockRef block = room_.try_to_store(lock, bytes)) return block;
    hurry();
    const bool is_stuck = is_idle() && !troubles_.error();
    if (!is_stuck) hoped_for_room_at_ = Clock::now();
    if (BlockRef block = is_stuck ? room_.try_to_store_in_memory(bytes) : nullptr) return block;
    if (since(hoped_for_room_at_) > 1s) {
      throw IoError(ENOSPC, "write to", "scratch", "it is full of --temp files, or of other people's");
    }
    // A writer that has been refused once is not kept waiting again.
    wait_for_progress(lock, {});
  }
}

void Shipper::admit(TreeLock& lock) {
  if (tree_.options().writer == Writer::job) return;
  if (fatal_) std::rethrow_exception(fatal_);
  while (statistics().backlog_entries > most_backlog_entries) wait_for_progress(lock, {});
}

void Shipper::wait_for_lull(TreeLock& lock) {
  ++waiting_for_lull_;
  about_to_wait();
  progress_.wait(lock, [&] { return busy_ == 0 && !repairs_.is_running; });
  --waiting_for_lull_;
  alarm_.notify_one();
}

uint32_t Shipper::probe_umask(TreeLock& lock, Node& directory) {
  Node& probe = tree_.add_node(S_IFDIR);
  probe.staging.is_busy = true;
  const Finally over([&] {
    probe.staging.is_busy = false;
    wake(probe);
  });
  return placement_.probe_umask(
      lock, probe, {&directory, slot_name(logbook_.transaction(), tree_.options().first_slot + probe.id)});
}

void Shipper::drain(TreeLock& lock) {
  const Clock::time_point start = Clock::now();
  is_draining_ = true;
  const Finally over([&] { is_draining_ = false; });
  troubles_.hurry();
  alarm_.notify_one();
  hurry();
  tree_.for_each([&](Node& node) { wake(node); });
  while (!is_idle() || troubles_.error() || fatal_ || repairs_.is_wanted || repairs_.is_running)
    wait_for_progress(lock, start);
}

Statistics Shipper::statistics() const {
  Statistics statistics = tree_.totals();
  statistics.backlog_entries = std::min<uint64_t>(
      statistics.entries, agenda_.size() + ripening_.size() + busy_ + waiting_ + troubles_.size());
  const auto busy_time = static_cast<double>((busy_time_ + (busy_ > 0 ? since(busy_since_) : 0us)).count());
  const auto time_for = [&](uint64_t left, uint64_t done) {
    return done == 0 ? 0 : busy_time * static_cast<double>(left) / static_cast<double>(done);
  };
  const uint64_t unsent =
      statistics.backlog_bytes - std::min<uint64_t>(statistics.backlog_bytes, traffic_.unsynced_bytes);
  statistics.drain_estimate = Duration(static_cast<int64_t>(std::max(
      time_for(statistics.backlog_entries, std::max<uint64_t>(visits_, statistics.backlog_bytes / bulk_size)),
      time_for(unsent, statistics.bytes - unsent))));
  statistics.stalled = stalled_;
  statistics.workers = model_.site.workers();
  if (troubles_.error()) statistics.trouble = troubles_.error()->what();
  hedger_.describe(statistics);
  return statistics;
}

}  // namespace canny
