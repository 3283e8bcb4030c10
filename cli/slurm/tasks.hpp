// The tasks of one srun share a transaction. The first supervises it, and each of the others runs its own
// command when the first says that the view is there, and reports how it ended.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/job/job.hpp"
#include "cli/job/local_socket.hpp"
#include "cli/settings/settings.hpp"
#include "cli/slurm/plugin_task.hpp"

namespace canny {

struct TaskFailure {
  static constexpr uint32_t unknown_rank = UINT32_MAX;

  uint32_t rank = 0;
  int wait_status = 0;
};

// "task 3"
std::string name_of_task(uint32_t rank);

// The first task's side. Without other tasks it does nothing.
class OtherTasks {
 public:
  OtherTasks(const std::optional<PluginTask>& task, const Settings& settings);

  // Waits until all are there, or a signal cancels the wait.
  void gather();
  void start(const std::string& id, const Path& target, const Path& out) const;
  // Instead of start(), if the step gets no transaction of its own.
  void release() const;

  void watch(Waiter& waiter) const;
  // Once a task has failed and the output will be rolled back, this ends them all: they may be waiting for
  // the one that failed, and `srun --kill-on-bad-exit` would not leave time for the rollback.
  void step(Job& own_job);
  // Ends them all for a failure, here or on another node. Only the first call counts.
  void stop_all(Job& own_job);
  // If the first task's own command could not start.
  void await_ends();
  void kill_after(Duration grace) const;

  [[nodiscard]] bool are_over() const { return running_.empty(); }
  // Among all tasks, including the first.
  [[nodiscard]] const std::optional<TaskFailure>& first_failure() const { return first_failure_; }

 private:
  void note_end(uint32_t rank, int wait_status);

  size_t count_;
  bool failure_ends_all_;
  bool is_first_node_;  // which speaks for all
  std::optional<Listener> listener_;
  std::vector<Connection> running_;
  std::vector<Connection> failed_;  // they exit when their connection closes
  std::optional<TaskFailure> first_failure_;
  Deadline stop_at_;
  bool is_stopping_ = false;
};

// The other side. Returns the task's exit status, or nothing if the task was released and has not run.
std::optional<int> follow_leader(const PluginTask& task, const std::vector<std::string>& command);

// For any task that does not own the transaction, on this node or another.
uint32_t own_rank();
Launch launch_of_task(const PluginTask& task, const std::vector<std::string>& command, const std::string& id,
                      const Path& target, const Path& out);
// Returns the command's status, or dies of its signal, which Slurm reports apart from a status.
int end_as_command(int wait_status);

}  // namespace canny
