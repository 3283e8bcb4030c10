#include "job/slurm/follower_tasks.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include "job/launch/processors.hpp"
#include "job/process/signals.hpp"
#include "job/protocol/message_socket.hpp"
#include "job/protocol/string_list.hpp"
#include "job/slurm/task_messages.hpp"
#include "job/text/parse.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr Duration connect_timeout = 5min;  // Task prologs must finish within this time.
constexpr Duration delay_before_stop = 2s;  // In this time, other tasks can fail by themselves and print why.

}  // namespace

std::string name_of_task(uint32_t rank) {
  return rank == TaskFailure::unknown_rank ? "a task" : "task " + std::to_string(rank);
}

FollowerTasks::FollowerTasks(const std::optional<PluginTask>& task, Disposition on_failure)
    : count_(task ? task->local_task_count - 1 : 0),
      failure_stops_all_(on_failure == Disposition::rollback),
      is_first_node_(!task || task->node_index == 0) {
  if (task && count_ > 0) listener_.emplace(task_messages::socket_name(task->control_name));
}

void FollowerTasks::await_connections() {
  const Deadline deadline = Clock::now() + connect_timeout;
  while (listener_ && running_.size() < count_ && !SignalCatcher::cancel_flag()) {
    if (has_passed(deadline)) {
      throw Error(ErrorKind::io, fmt::format("only {} of {} tasks started", running_.size() + 1, count_ + 1));
    }
    PollSet().add(listener_->fd()).add_deadline(Clock::now() + 100ms).wait();
    if (std::optional<LocalConnection> task = listener_->accept()) {
      use_processors_of(task->peer());
      running_.push_back(std::move(*task));
    }
  }
}

void FollowerTasks::start(const std::string& id, const JobPaths& paths) const {
  protocol::Message message{task_messages::start, id};
  for (const std::vector<Path>* list : {&paths.named_targets, &paths.targets, &paths.outs, &paths.inputs}) {
    std::vector<std::string> texts;
    for (const Path& path : *list) texts.push_back(path.native());
    message.push_back(protocol::encode_list(texts));
  }
  for (const LocalConnection& task : running_) task.send(message);
}

void FollowerTasks::release() const {
  for (const LocalConnection& task : running_) task.send({task_messages::release});
}

void FollowerTasks::add_to(PollSet& poll_set) const {
  for (const LocalConnection& task : running_) poll_set.add(task.fd());
  poll_set.add_deadline(stop_at_);
}

void FollowerTasks::handle_events(JobProcess& own_job) {
  if (count_ == 0) return;
  note_task_exit(own_rank(), own_job.wait_status().value_or(0));
  for (auto task = running_.begin(); task != running_.end();) {
    if (!task->is_readable()) {
      ++task;
      continue;
    }
    protocol::Message report = task->receive();
    if (report.empty())
      report = {task_messages::ended, std::to_string(TaskFailure::unknown_rank),
                std::to_string(W_EXITCODE(0, SIGKILL))};
    const auto status = static_cast<int>(parse_number(report.at(2)));
    note_task_exit(static_cast<uint32_t>(parse_number(report[1])), status);
    if (status != 0 && failure_stops_all_) failed_.push_back(std::move(*task));
    task = running_.erase(task);
  }
  if (!has_passed(stop_at_)) return;
  stop_at_.reset();
  // Slurm signals one task after another, so a task may have died from SIGTERM before the leader got it.
  if (!SignalCatcher::has_seen(SIGTERM)) stop_all(own_job);
}

void FollowerTasks::stop_all(JobProcess& own_job) {
  if (is_stopping_) return;
  is_stopping_ = true;
  if (own_job.is_over() && running_.empty()) return;
  if (is_first_node_) log::warning("ending the other tasks, since a failure has doomed their output");
  own_job.stop(task_messages::stop_grace);
  for (const LocalConnection& task : running_) task.send({task_messages::stop});
}

void FollowerTasks::stop_and_wait() {
  for (const LocalConnection& task : running_) task.send({task_messages::stop});
  for (const LocalConnection& task : running_) static_cast<void>(task.receive());
  running_.clear();
}

void FollowerTasks::note_task_exit(uint32_t rank, int wait_status) {
  if (wait_status == 0 || first_failure_) return;
  first_failure_ = {rank, wait_status};
  // After Slurm's SIGTERM, --on-interrupt may still keep the output, so the other tasks get time to finish.
  if (failure_stops_all_ && !SignalCatcher::has_seen(SIGTERM)) stop_at_ = Clock::now() + delay_before_stop;
}

void FollowerTasks::kill_after(Duration grace) const {
  for (const LocalConnection& task : running_)
    task.send({task_messages::kill, std::to_string(grace.count())});
}

}  // namespace canny
