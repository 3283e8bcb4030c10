#include "cli/slurm/tasks.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include "cli/job/plan.hpp"
#include "cli/report/receipt.hpp"
#include "cli/report/words.hpp"
#include "spank-plugin/protocol.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr const char* start_message = "start";  // then the id, the target and $CANNY_OUT
constexpr const char* release_message = "release";
constexpr const char* stop_message = "stop";
constexpr const char* kill_message = "kill";    // then the grace, in microseconds
constexpr const char* ended_message = "ended";  // then the rank and the wait status

constexpr Duration gathering_patience = 5min;  // task prologs run in this time
constexpr Duration last_words = 2s;            // for tasks to fail by themselves, and say why
constexpr Duration stop_grace = 5s;

std::string socket_name(const std::string& control) { return control + "/tasks"; }

std::optional<Connection> reach_leader(const PluginTask& task) {
  while (true) {
    if (std::optional<Connection> leader = Connection::to(socket_name(task.control))) return leader;
    if (process_status(task.leader.value_or(0), "Pid").empty()) return std::nullopt;
    Waiter().until(Clock::now() + 5ms).wait();
  }
}

// Returns the wait status.
int run_for_leader(const Connection& leader, const Launch& launch) {
  const Signals signals;
  Job job(launch, nullptr, signals);
  job.start();
  while (!job.is_over()) {
    Waiter waiter;
    job.watch(waiter);
    waiter.on(leader.fd()).wait();
    job.step();
    if (!leader.is_readable()) continue;
    const Message order = leader.receive();
    if (order.empty()) throw Error(Failure::io, "the first task, which serves the job's view, has died");
    if (order[0] == stop_message) job.stop(stop_grace);
    if (order[0] == kill_message) job.kill_after(Duration(number_in(order.at(1))));
  }
  return job.status().value_or(0);
}

}  // namespace

std::string name_of_task(uint32_t rank) {
  return rank == TaskFailure::unknown_rank ? "a task" : "task " + std::to_string(rank);
}

OtherTasks::OtherTasks(const std::optional<PluginTask>& task, const Settings& settings)
    : count_(task ? task->count - 1 : 0),
      failure_ends_all_(settings.on_failure == Disposition::rollback),
      is_first_node_(!task || task->node == 0) {
  if (task && count_ > 0) listener_.emplace(socket_name(task->control));
}

void OtherTasks::gather() {
  const Deadline retry_timeout = Clock::now() + gathering_patience;
  while (listener_ && running_.size() < count_ && !Signals::cancel_flag()) {
    if (has_passed(retry_timeout)) {
      throw Error(Failure::io, fmt::format("only {} of {} tasks started", running_.size() + 1, count_ + 1));
    }
    Waiter().on(listener_->fd()).until(Clock::now() + 100ms).wait();
    if (std::optional<Connection> task = listener_->accept()) running_.push_back(std::move(*task));
  }
}

void OtherTasks::start(const std::string& id, const Path& target, const Path& out) const {
  for (const Connection& task : running_) task.send({start_message, id, target.native(), out.native()});
}

void OtherTasks::release() const {
  for (const Connection& task : running_) task.send({release_message});
}

void OtherTasks::watch(Waiter& waiter) const {
  for (const Connection& task : running_) waiter.on(task.fd());
  waiter.until(stop_at_);
}

void OtherTasks::step(Job& own_job) {
  if (count_ == 0) return;
  note_end(own_rank(), own_job.status().value_or(0));
  for (auto task = running_.begin(); task != running_.end();) {
    if (!task->is_readable()) {
      ++task;
      continue;
    }
    Message report = task->receive();
    if (report.empty())
      report = {ended_message, std::to_string(TaskFailure::unknown_rank),
                std::to_string(W_EXITCODE(0, SIGKILL))};
    const auto status = static_cast<int>(number_in(report.at(2)));
    note_end(static_cast<uint32_t>(number_in(report[1])), status);
    if (status != 0 && failure_ends_all_) failed_.push_back(std::move(*task));
    task = running_.erase(task);
  }
  if (!has_passed(stop_at_)) return;
  stop_at_.reset();
  stop_all(own_job);
}

void OtherTasks::stop_all(Job& own_job) {
  if (std::exchange(is_stopping_, true) || (own_job.is_over() && running_.empty())) return;
  if (is_first_node_) log::warning("ending the other tasks, since a failure has doomed their output");
  own_job.stop(stop_grace);
  for (const Connection& task : running_) task.send({stop_message});
}

void OtherTasks::await_ends() {
  for (const Connection& task : running_) task.send({stop_message});
  for (const Connection& task : running_) static_cast<void>(task.receive());
  running_.clear();
}

void OtherTasks::note_end(uint32_t rank, int wait_status) {
  if (wait_status == 0 || first_failure_) return;
  first_failure_ = {rank, wait_status};
  // After Slurm's SIGTERM, --on-interrupt may yet keep the output, so the others get their time.
  if (failure_ends_all_ && !Signals::has_seen(SIGTERM)) stop_at_ = Clock::now() + last_words;
}

void OtherTasks::kill_after(Duration grace) const {
  for (const Connection& task : running_) task.send({kill_message, std::to_string(grace.count())});
}

std::optional<int> follow_leader(const PluginTask& task, const std::vector<std::string>& command) {
  const std::optional<Connection> leader = reach_leader(task);
  const Message start = leader ? leader->receive() : Message{};
  if (start.empty()) return static_cast<int>(Failure::io);  // the first task has said why
  if (start[0] == release_message) return std::nullopt;

  const Launch launch = launch_of_task(task, command, start.at(1), start.at(2), start.at(3));
  int status = 0;
  try {
    status = run_for_leader(*leader, launch);
  } catch (const CannotStart& error) {
    print_message(describe(Mishap::from(error)));
    status = W_EXITCODE(error.status(), 0);
  }

  leader->send({ended_message, std::to_string(own_rank()), std::to_string(status)});
  while (!leader->receive().empty()) {
  }
  return end_as_command(status);
}

uint32_t own_rank() { return static_cast<uint32_t>(number_in_variable("SLURM_PROCID")); }

Launch launch_of_task(const PluginTask& task, const std::vector<std::string>& command, const std::string& id,
                      const Path& target, const Path& out) {
  Launch launch = launch_in_view(command, target, out, task.directory);
  launch.variables[spank::id_variable] = id;
  launch.variables.merge(task.job_variables());
  return launch;
}

int end_as_command(int wait_status) {
  if (WIFSIGNALED(wait_status)) die_of(WTERMSIG(wait_status));
  return shell_status(wait_status);
}

}  // namespace canny
