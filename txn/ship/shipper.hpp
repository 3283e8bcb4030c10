// Makes the staged copy on the target match the change tree, in the background, while the writer goes on.
#pragma once

#include <climits>
#include <unordered_map>

#include "txn/ship/agenda.hpp"
#include "txn/ship/hedger.hpp"
#include "txn/ship/orders.hpp"
#include "txn/ship/placement.hpp"
#include "txn/ship/ripening.hpp"
#include "txn/ship/troubles.hpp"

namespace canny {

// The tree's lock guards all of it. The constructor and destructor take it, and the rest need it.
class Shipper final : public Courier {
 public:
  // A resumed transaction stages only under names that a rerun would choose again.
  // Another node's part of a transaction leaves the audit of what it has staged to the coordinator.
  enum class Start { fresh, resumed, part };

  // A resumed transaction needs the step log.
  Shipper(Model& model, Scratch& scratch, Logbook& logbook, Start start, StepLog* step_log = nullptr);
  ~Shipper() override;

  void notice(Node& node) override;
  BlockRef store(TreeLock& lock, std::string_view& bytes) override;
  void admit(TreeLock& lock) override;
  void wait_for_lull(TreeLock& lock) override;
  uint32_t probe_umask(TreeLock& lock, Node& directory) override;

  // On return every output is staged, and synced with its directory. The tree must be frozen. Throws
  // Cancelled, an IoError if the target still fails when patience ends, or an Error if a source fails.
  void drain(TreeLock& lock);
  // The same, and then every output has been seen on the target, shipped again if need be. Throws DataLoss,
  // once all else has shipped, for those that cannot be.
  void drain_and_verify(TreeLock& lock);
  // Waits for the steps in flight, and starts no more until go_on().
  void hold_still(TreeLock& lock);
  void go_on();
  // The same, for good.
  void stop(TreeLock& lock);
  // As stop(), but it waits only so long for the steps in flight, which may hang.
  void stop_within(TreeLock& lock, Duration time);

  [[nodiscard]] Statistics statistics() const;

 private:
  using Timers = std::deque<std::pair<Clock::time_point, NodeId>>;

  // A worker's turn with one node, which is busy meanwhile: first its name, then its contents.
  struct Visit {
    Node* node = nullptr;
    Agenda::Job job;
    Step step = Step::none;
    std::optional<File> file;  // if it was created
    bool has_failed = false;
    bool is_progress = true;  // false for clearing up after a failure, and for syncing a directory
  };

  // The timekeeper runs one repair at a time.
  struct Repairs {
    bool is_wanted = false;
    bool is_running = false;
    Clock::time_point not_before;
    std::set<NodeId> unmovable;  // staged directories that cannot be renamed across a quota border
    // What the repairs have found.
    std::optional<IoError> error;  // of the last one
    bool has_found_work = false;
    bool is_target_deleted = false;
    unsigned rounds = 0;  // in which something had vanished
    unsigned most_rounds = UINT_MAX;
  };

  [[nodiscard]] Mood mood() const;
  [[nodiscard]] bool may_begin_visits() const { return !is_stopped_ && waiting_for_lull_ == 0; }
  [[nodiscard]] bool is_idle() const { return busy_ == 0 && agenda_.size() == 0 && ripening_.empty(); }
  [[nodiscard]] bool is_at_rest() const { return busy_ == 0 && tasks_ == 0 && !repairs_.is_running; }
  [[nodiscard]] size_t most_bulk() const;
  [[nodiscard]] size_t useful_workers() const;
  [[nodiscard]] static Agenda::Job job_for(const Node& node, const Order& order);

  void wake_ripe(const std::vector<NodeId>& ids);
  void ripen_early(const Node& directory);
  void wake(Node& node);
  void wake_all(const std::vector<NodeId>& ids);
  void wake_waiters(NodeId key);
  void dispatch(Node& node);
  void rest(Node& node);
  void consider_pens(Node& directory);
  void hurry();
  void start_workers();
  void keep_time();
  void wait_for_progress(TreeLock& lock, Clock::time_point since_when);
  BlockRef wait_for_room(TreeLock& lock, std::string_view& bytes);

  void request_repair();
  void repair_if_due(TreeLock& lock);
  void repair(TreeLock& lock);
  std::vector<NodeId> restage_unmovable_directories();
  void throw_if_hopeless() const;

  void work();
  std::optional<Visit> visit_to_end(TreeLock& lock);
  [[nodiscard]] bool outlasts_the_rest(NodeId lane) const;
  std::optional<Visit> begin_visit(TreeLock& lock);
  void end_visit(TreeLock& lock, Visit& visit);
  void attempt(Visit& visit, const std::function<void()>& part);
  void note_failure(Visit& visit, const IoError& error);
  void change_name(TreeLock& lock, Visit& visit);
  void change_contents(TreeLock& lock, Visit& visit);
  void fill(TreeLock& lock, Node& node, std::optional<File> file);
  void free_lane(NodeId lane);

  Model& model_;
  ChangeTree& tree_;
  Logbook& logbook_;
  const Start start_;
  StepLog* const step_log_;
  Room room_;
  Placement placement_;
  Hedger hedger_;
  Troubles troubles_;
  Repairs repairs_;
  std::exception_ptr fatal_;

  Ripening ripening_;
  Timers lingering_;  // open, with too little to be worth a visit
  Agenda agenda_;
  std::deque<Visit> handed_over_;                            // half done, for the next worker
  std::unordered_map<NodeId, std::vector<NodeId>> waiters_;  // by the directory that they await
  size_t waiting_ = 0;
  size_t tasks_ = 0;  // given to the pool, and not yet begun
  size_t busy_ = 0;
  Traffic traffic_;
  size_t waiting_for_room_ = 0;
  std::mutex turn_for_room_;             // taken before the tree's lock
  Clock::time_point hoped_for_room_at_;  // when there last was some, or work that might free some
  size_t waiting_for_lull_ = 0;
  bool has_pens_ = false;
  bool is_draining_ = false;
  bool is_held_ = false;
  bool is_stopped_ = false;

  uint64_t visits_ = 0;
  Duration stalled_{};
  Clock::time_point stalled_since_;
  Duration busy_time_{};
  Clock::time_point busy_since_;

  std::condition_variable progress_;
  std::condition_variable alarm_;
  std::thread timekeeper_;
};

}  // namespace canny
