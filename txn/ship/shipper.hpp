// Makes the staged copy on the target match the change tree, in the background, while the writer goes on.
#pragma once

#include <unordered_map>

#include "txn/ship/agenda.hpp"
#include "txn/ship/hedger.hpp"
#include "txn/ship/orders.hpp"
#include "txn/ship/placement.hpp"
#include "txn/ship/troubles.hpp"

namespace canny {

// The tree's lock guards all of it. The constructor and destructor take it, and the rest need it.
class Shipper final : public Courier {
 public:
  // A resumed transaction stages only under names that a rerun would choose again.
  enum class Start { fresh, resumed };

  Shipper(Model& model, Scratch& scratch, Logbook& logbook, Start start);
  ~Shipper() override;

  void notice(Node& node) override;
  BlockRef store(TreeLock& lock, std::string_view& bytes) override;
  void admit(TreeLock& lock) override;
  void wait_for_lull(TreeLock& lock) override;

  // On return every output is staged, and synced with its directory. The tree must be frozen. Throws
  // Cancelled, an IoError if the target still fails when patience ends, or an Error if bytes are lost.
  void drain(TreeLock& lock);
  // Waits for the steps in flight, and starts no more until go_on().
  void hold_still(TreeLock& lock);
  void go_on();
  // The same, for good.
  void stop(TreeLock& lock);

  [[nodiscard]] Statistics statistics() const;

 private:
  using Timers = std::deque<std::pair<Clock::time_point, NodeId>>;

  [[nodiscard]] Mood mood() const;
  [[nodiscard]] bool is_idle() const { return busy_ == 0 && agenda_.size() == 0 && ripening_.empty(); }
  [[nodiscard]] size_t most_bulk() const;
  [[nodiscard]] static Agenda::Job job_for(const Node& node, const Order& order);

  void start_early_if_crowded(const Node& newest);
  void take_ripest();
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

  void work();
  void visit(TreeLock& lock, Node& node, Agenda::Job& job);
  void fill(TreeLock& lock, Node& node, std::optional<File> file);
  void free_lane(Agenda::Job& job);

  Model& model_;
  ChangeTree& tree_;
  Logbook& logbook_;
  const Start start_;
  Room room_;
  Placement placement_;
  Hedger hedger_;
  Troubles troubles_;
  std::exception_ptr fatal_;

  Timers ripening_;   // changed a moment ago, and likely to change again
  Timers lingering_;  // open, with too little to be worth a visit
  Agenda agenda_;
  std::unordered_map<NodeId, std::vector<NodeId>> waiters_;  // by the directory that they await
  size_t waiting_ = 0;
  size_t tasks_ = 0;  // given to the pool, and not yet begun
  size_t busy_ = 0;
  Traffic traffic_;
  size_t waiting_for_room_ = 0;
  size_t waiting_for_lull_ = 0;
  bool has_pens_ = false;
  bool is_draining_ = false;
  bool is_held_ = false;
  bool is_stopped_ = false;

  uint64_t visits_ = 0;
  Duration stalled_{};
  Duration busy_time_{};
  Clock::time_point busy_since_;

  std::condition_variable progress_;
  std::condition_variable alarm_;
  std::thread timekeeper_;
};

}  // namespace canny
