// Implements the leader's side of task_messages.hpp. The leader is the first task on its node.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/api/options.hpp"
#include "job/launch/job_process.hpp"
#include "job/process/local_socket.hpp"
#include "job/process/poll_set.hpp"
#include "job/slurm/plugin_task.hpp"

namespace canny {

struct TaskFailure {
  static constexpr uint32_t unknown_rank = UINT32_MAX;

  uint32_t rank = 0;
  int wait_status = 0;
};

// Returns a name such as "task 3".
std::string name_of_task(uint32_t rank);

// The leader uses this class to control its followers. If there are no followers, it does nothing.
class FollowerTasks {
 public:
  FollowerTasks(const std::optional<PluginTask>& task, Disposition on_failure);

  // Waits until all followers have connected, or a signal cancels the wait. Throws after five minutes.
  void await_connections();
  // Tells the followers to run their commands in the transaction `id`.
  void start(const std::string& id, const JobPaths& paths) const;
  // Tells the followers that the step gets no transaction of its own. Call this instead of start().
  void release() const;

  void add_to(PollSet& poll_set) const;
  // Reads the followers' reports. If a task has failed and the output will be rolled back, it stops all
  // tasks. The others may be waiting for the failed one, and `srun --kill-on-bad-exit` would leave no time
  // for the rollback.
  void handle_events(JobProcess& own_job);
  // Stops all tasks on this node, after a failure here or on another node. Only the first call has an effect.
  void stop_all(JobProcess& own_job);
  // Stops the followers and waits for them. Use this if the leader's own command could not start.
  void stop_and_wait();
  // Tells the followers to kill their commands after the grace period. A follower that has not had SIGTERM
  // sends that to its command first.
  void kill_after(Duration grace) const;

  [[nodiscard]] bool have_ended() const { return running_.empty(); }
  // Returns the first failure among all tasks on this node, including the leader.
  [[nodiscard]] const std::optional<TaskFailure>& first_failure() const { return first_failure_; }

 private:
  void note_task_exit(uint32_t rank, int wait_status);

  size_t count_;
  bool failure_stops_all_;
  bool is_first_node_;  // Only the first node prints warnings that concern all nodes.
  std::optional<LocalListener> listener_;
  std::vector<LocalConnection> running_;
  std::vector<LocalConnection> failed_;  // These followers wait, and exit when their connection closes.
  std::optional<TaskFailure> first_failure_;
  Deadline stop_at_;
  bool is_stopping_ = false;
};

}  // namespace canny
