// Makes the staged copy on the target match the change tree, in the background, while the writer goes on.
#pragma once

#include <climits>
#include <unordered_map>

#include "txn/ship/delay_queue.hpp"
#include "txn/ship/hedger.hpp"
#include "txn/ship/name_operations.hpp"
#include "txn/ship/next_action.hpp"
#include "txn/ship/retry_queue.hpp"
#include "txn/ship/work_queue.hpp"

namespace canny {

// The tree's lock guards all of it. The constructor and destructor take it, and the rest need it.
class Shipper final : public ChangeListener {
 public:
  // A resumed transaction stages only under names that a rerun would choose again.
  // Another node's part of a transaction leaves the audit of what it has staged to the coordinator.
  enum class Start { fresh, resumed, part };

  // A resumed transaction needs the step log.
  Shipper(TreeContext& context, Scratch& scratch, ManifestWriter& manifest_writer, Start start,
          StagingJournal* step_log = nullptr);
  ~Shipper() override;

  void on_changed(Inode& inode) override;
  BlockRef store(TreeLock& lock, std::string_view& bytes) override;
  void wait_for_backlog(TreeLock& lock) override;
  void quiesce(TreeLock& lock) override;
  uint32_t probe_umask(TreeLock& lock, Inode& directory) override;

  // On return every output is staged, and synced with its directory. The tree must be frozen. Throws
  // Cancelled, an IoError if the target still fails when patience ends, or an Error if a source fails.
  void drain(TreeLock& lock);
  // The same, and then every output has been seen on the target, shipped again if need be. Throws DataLoss,
  // once all else has shipped, for those that cannot be.
  void drain_and_verify(TreeLock& lock);
  // Waits for the steps in flight, and starts no more until go_on().
  void pause(TreeLock& lock);
  void resume();
  // The same, for good.
  void stop(TreeLock& lock);
  // As stop(), but it waits only so long for the steps in flight, which may hang.
  void stop_within(TreeLock& lock, Duration time);

  [[nodiscard]] Statistics statistics() const;

 private:
  using Timers = std::deque<std::pair<Clock::time_point, InodeId>>;

  // A worker's turn with one node, which is busy meanwhile: first its name, then its contents.
  struct Visit {
    Inode* inode = nullptr;
    WorkQueue::Job job;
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
    std::set<InodeId> unmovable;  // staged directories that cannot be renamed across a quota border
    // What the repairs have found.
    std::optional<IoError> error;  // of the last one
    bool has_found_work = false;
    bool is_target_deleted = false;
    unsigned rounds = 0;  // in which something had vanished
    unsigned most_rounds = UINT_MAX;
  };

  [[nodiscard]] ShipperState mood() const;
  [[nodiscard]] bool may_begin_visits() const { return !is_stopped_ && waiting_for_lull_ == 0; }
  [[nodiscard]] bool is_idle() const { return busy_ == 0 && queue_.size() == 0 && delay_queue_.empty(); }
  [[nodiscard]] bool is_at_rest() const { return busy_ == 0 && tasks_ == 0 && !repairs_.is_running; }
  [[nodiscard]] size_t most_bulk() const;
  [[nodiscard]] size_t useful_workers() const;
  [[nodiscard]] static WorkQueue::Job job_for(const Inode& inode, const NextAction& order);

  void wake_ripe(const std::vector<InodeId>& ids);
  void ripen_early(const Inode& directory);
  void wake(Inode& inode);
  void wake_all(const std::vector<InodeId>& ids);
  void wake_waiters(InodeId key);
  void dispatch(Inode& inode);
  void rest(Inode& inode);
  void consider_pens(Inode& directory);
  void hurry();
  void start_workers();
  void keep_time();
  void wait_for_progress(TreeLock& lock, Clock::time_point since_when);
  BlockRef wait_for_room(TreeLock& lock, std::string_view& bytes);

  void request_repair();
  void repair_if_due(TreeLock& lock);
  void repair(TreeLock& lock);
  std::vector<InodeId> restage_unmovable_directories();
  void throw_if_hopeless() const;

  void work();
  std::optional<Visit> visit_to_end(TreeLock& lock);
  [[nodiscard]] bool outlasts_the_rest(InodeId lane) const;
  std::optional<Visit> begin_visit(TreeLock& lock);
  void end_visit(TreeLock& lock, Visit& visit);
  void attempt(Visit& visit, const std::function<void()>& part);
  void note_failure(Visit& visit, const IoError& error);
  void change_name(TreeLock& lock, Visit& visit);
  void change_contents(TreeLock& lock, Visit& visit);
  void fill(TreeLock& lock, Inode& inode, std::optional<File> file);
  void free_lane(InodeId lane);

  TreeContext& context_;
  ChangeTree& tree_;
  ManifestWriter& manifest_writer_;
  const Start start_;
  StagingJournal* const step_log_;
  ScratchCache room_;
  NameOperations name_operations_;
  Hedger hedger_;
  RetryQueue retry_queue_;
  Repairs repairs_;
  std::exception_ptr fatal_;

  DelayQueue delay_queue_;
  Timers lingering_;  // open, with too little to be worth a visit
  WorkQueue queue_;
  std::deque<Visit> handed_over_;                              // half done, for the next worker
  std::unordered_map<InodeId, std::vector<InodeId>> waiters_;  // by the directory that they await
  size_t waiting_ = 0;
  size_t tasks_ = 0;  // given to the pool, and not yet begun
  size_t busy_ = 0;
  TransferCounters traffic_;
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
