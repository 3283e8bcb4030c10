#include "job/nodes/coordinator_node.hpp"

#include <fmt/core.h>

#include "job/api/error_report.hpp"
#include "job/api/options.hpp"
#include "job/control/checkpoint_socket.hpp"
#include "job/launch/job_process.hpp"
#include "job/policy/result.hpp"
#include "job/process/environment.hpp"
#include "job/process/signals.hpp"
#include "job/protocol/message_socket.hpp"
#include "job/protocol/script_steps.hpp"
#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "job/slurm/job_identity.hpp"
#include "job/slurm/path_pattern.hpp"
#include "job/slurm/plugin_task.hpp"
#include "job/text/format.hpp"
#include "job/text/parse.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr size_t max_conflicts_shown = 20;

// After Slurm's SIGTERM, or if the user wants to keep a failed job's output, the other tasks get time to
// finish.
bool should_stop_other_tasks(const PeerState& peer, const JobPolicy& policy) {
  if (!peer.has_failed() || SignalCatcher::has_seen(SIGTERM)) return false;
  return policy.on_failure == Disposition::rollback || (peer.is_over() && !peer.is_complete());
}

void log_conflicts(const std::vector<Problem>& conflicts) {
  for (size_t i = 0; i < std::min(conflicts.size(), max_conflicts_shown); ++i)
    log::warning("conflict: {} {}", escape(conflicts[i].path), conflicts[i].reason);
  if (conflicts.size() > max_conflicts_shown)
    log::warning("and {} more conflicts", format_count(conflicts.size() - max_conflicts_shown));
}

// A step may start in another directory than the script, and with other variables.
void use_absolute_paths(std::vector<std::string>& options, const JobPlan& plan) {
  std::erase_if(options, [](const std::string& option) {
    return option.starts_with("--target=") || option.starts_with("--input=") ||
           option.starts_with("--stage-in=");
  });
  for (const Path& target : std::span(plan.named_targets).subspan(1))
    options.push_back("--target=" + literal_pattern(target.native()));
  for (const Input& input : plan.inputs)
    options.push_back(fmt::format("--{}={}", input.option(), literal_pattern(input.absolute_value)));
}

}  // namespace

CoordinatorNode::CoordinatorNode(const JobPlan& plan, Transaction& transaction, View* view)
    : plan_(plan), transaction_(transaction), view_(view) {
  if (!spans_nodes(plan.capture)) return;
  if (!plan.task->is_step) {
    listener_.emplace(protocol::steps_socket(::getuid(), environment_number("SLURM_JOB_ID")));
  } else if (plan.task->node_count > 1) {
    spawn([this, job_step = std::shared_ptr(begin_step(plan.task->node_count - 1, nullptr))] {
      monitor_step(*job_step, nullptr);
      finish_step(*job_step);
    });
  }
}

CoordinatorNode::~CoordinatorNode() {
  local_tasks_ended_ = true;
  must_stop_ = true;
  step_wakeup_.notify();
  listener_.reset();
  for (auto& [thread, has_ended] : threads_) {
    if (thread.joinable()) thread.join();  // A thread that failed to start is not joinable.
  }
}

void CoordinatorNode::spawn(std::function<void()> work) {
  threads_.remove_if([](StepThread& each) {
    if (each.has_ended) each.thread.join();
    return !each.thread.joinable();
  });
  StepThread& entry = threads_.emplace_back();
  ++running_;
  entry.thread = start_thread([this, work = std::move(work), &has_ended = entry.has_ended] {
    try {
      work();
    } catch (const std::exception& error) {
      note_fatal_error(error);
    }
    has_ended = true;
    --running_;
    main_wakeup_.notify();
  });
}

void CoordinatorNode::add_to(PollSet& poll_set) const {
  poll_set.add(main_wakeup_.fd()).add(listener_ ? listener_->fd() : -1);
}

void CoordinatorNode::handle_events(JobProcess& own_job, FollowerTasks& own_tasks) {
  main_wakeup_.drain();
  if (listener_) {
    if (own_job.is_over()) {
      listener_.reset();
      return;
    }
    while (std::optional<LocalConnection> srun = listener_->accept())
      spawn([this, caller = std::make_shared<LocalConnection>(std::move(*srun))] { serve_srun(*caller); });
    return;
  }
  if (threads_.empty() || !plan_.task->is_step) return;
  if (must_stop_) own_tasks.stop_all(own_job);
  if (const std::optional<TaskFailure>& own = own_tasks.first_failure();
      own || own_job.wait_status().value_or(0) != 0) {
    const MutexLock lock(outcome_mutex_);
    const int status = own ? own->wait_status : own_job.wait_status().value_or(0);
    const PeerState peer{{.wait_status = static_cast<uint32_t>(status),
                          .rank = own ? own->rank : 0,
                          .node_name = node_name()}};
    outcome_.note(peer);
    if (should_stop_other_tasks(peer, plan_.options.policy) && !must_stop_.exchange(true))
      step_wakeup_.notify();
  }
  if (own_job.is_over() && own_tasks.have_ended() && !local_tasks_ended_.exchange(true))
    step_wakeup_.notify();
}

void CoordinatorNode::serve_srun(const LocalConnection& srun) {
  const protocol::Message request = srun.receive();
  if (request.size() != 2 || request[0] != protocol::begin_message) return;
  protocol::Message answer{"0"};
  std::unique_ptr<JobStep> job_step;
  try {
    job_step = begin_step(static_cast<uint32_t>(parse_number(request[1])), &answer);
  } catch (const std::exception& error) {
    // No output is lost yet, but the script may not notice that its step did not run. So the job counts as
    // failed.
    const MutexLock lock(outcome_mutex_);
    if (outcome_.missing_output.empty()) outcome_.missing_output = "a step could not start";
    srun.send({std::to_string(static_cast<int>(ErrorKind::io)), describe(ErrorReport::from(error))});
    return;
  }
  srun.send(answer);
  monitor_step(*job_step, &srun);
  srun.send({std::to_string(finish_step(*job_step))});
}

// If `variables` is not null, this appends the names and values of the variables that make the step's tasks
// join.
std::unique_ptr<JobStep> CoordinatorNode::begin_step(uint32_t parts, std::vector<std::string>* variables) {
  const MutexLock step_lock(step_mutex_);
  std::this_thread::sleep_until(caches_expire_at_);
  if (view_ != nullptr) view_->flush();
  const PartNumber first = next_part_;
  next_part_ += parts;
  auto job_step = std::make_unique<JobStep>(transaction_, first, parts, plan_.options.policy.node_timeout);
  ++open_steps_;
  if (variables == nullptr) return job_step;
  std::vector<std::string> options = plan_.task->options;
  use_absolute_paths(options, plan_);
  options.push_back(fmt::format("--node-timeout={}s", plan_.options.policy.node_timeout.count()));
  variables->insert(variables->end(),
                    {protocol::txn_variable, literal_pattern(plan_.named_targets.front().native()),
                     protocol::options_variable, protocol::encode_list(options), protocol::part_variable,
                     protocol::encode_list({transaction_.id(), std::to_string(first)})});
  const JobIdentity identity = own_job_identity();
  variables->insert(variables->end(),
                    {protocol::identity_variable, identity.is_certain ? identity.encode() : ""});
  return job_step;
}

// Returns true if the tasks that are still running should be stopped.
bool CoordinatorNode::note_participants(const StepCoordinator& coordinator) {
  const MutexLock lock(outcome_mutex_);
  bool should_stop = false;
  for (const PeerState& peer : coordinator.peers()) {
    const bool was_missing = !outcome_.missing_output.empty();
    outcome_.note(peer);
    // Warn at once, because srun may drop the last output of a step in which a task was killed.
    if (!was_missing && !outcome_.missing_output.empty()) log::warning("{}", outcome_.missing_output);
    should_stop = should_stop || should_stop_other_tasks(peer, plan_.options.policy);
  }
  return should_stop;
}

void CoordinatorNode::monitor_step(JobStep& job_step, const LocalConnection* srun) {
  StepCoordinator& coordinator = job_step.coordinator();
  const Duration period = coordinator.parameters().heartbeat_interval();
  Backoff poll_backoff(std::max<Duration>(5ms, coordinator.parameters().parts * 1ms), period / 2);
  for (bool is_srun_running = srun != nullptr; !coordinator.is_over() || is_srun_running;) {
    const bool expects_end_soon = srun != nullptr ? !is_srun_running : local_tasks_ended_.load();
    PollSet poll_set;
    poll_set.add(is_srun_running ? srun->fd() : -1).add(srun == nullptr ? step_wakeup_.fd() : -1);
    poll_set.add_deadline(Clock::now() + (expects_end_soon ? poll_backoff.next() : period)).wait();
    if (srun == nullptr) step_wakeup_.drain();
    if (is_srun_running && (srun->is_readable() || local_tasks_ended_)) {
      is_srun_running = false;
      coordinator.close();
    }
    if (must_stop_) coordinator.request_stop();
    coordinator.poll();
    if (!note_participants(coordinator)) continue;
    coordinator.request_stop();
    if (srun == nullptr && !must_stop_.exchange(true)) main_wakeup_.notify();
  }
  // The merge must wait until this node's tasks have ended. Otherwise a conflict between nodes could look
  // like an ordinary overwrite.
  while (srun == nullptr && !local_tasks_ended_) {
    PollSet().add(step_wakeup_.fd()).wait();
    step_wakeup_.drain();
  }
}

int CoordinatorNode::finish_step(JobStep& job_step) {
  const MutexLock step_lock(step_mutex_);
  if (view_ != nullptr) view_->flush();
  const MergeReport report = job_step.finish();
  --open_steps_;
  for (const auto& [directory, name] : report.stale) {
    if (view_ != nullptr) view_->invalidate(directory, name);
  }
  log_conflicts(report.conflicts);

  const MutexLock lock(outcome_mutex_);
  outcome_.conflicts.insert(outcome_.conflicts.end(), report.conflicts.begin(), report.conflicts.end());
  if (!std::ranges::all_of(job_step.coordinator().peers(), &PeerState::is_complete))
    return static_cast<int>(ErrorKind::io);
  return report.conflicts.empty() ? 0 : static_cast<int>(ErrorKind::busy);
}

void CoordinatorNode::note_fatal_error(const std::exception& error) {
  log::warning("{}", describe(ErrorReport::from(error)));
  const MutexLock lock(outcome_mutex_);
  must_stop_ = true;
  outcome_.must_roll_back = true;
  if (outcome_.missing_output.empty())
    outcome_.missing_output = "the other nodes' output could not be taken in";
}

void CoordinatorNode::between_steps(const std::function<void()>& action) {
  if (!spans_nodes(plan_.capture)) {
    action();
    return;
  }
  const MutexLock step_lock(step_mutex_);
  if (open_steps_ > 0 || plan_.task->is_step) throw Error(ErrorKind::usage, no_checkpoint_in_step);
  if (const MutexLock lock(outcome_mutex_); outcome_.has_failed() || !outcome_.conflicts.empty())
    throw Error(ErrorKind::usage, "no checkpoint: a step of this job has failed");
  action();
  caches_expire_at_ = Clock::now() + transaction_.target().root().cache_lifetime();
}

JobResult CoordinatorNode::classify_exit(const JobExitInfo& exit_info) {
  const MutexLock lock(outcome_mutex_);
  return outcome_.classify_exit(exit_info);
}

}  // namespace canny
