#include "cli/nodes/other_nodes.hpp"

#include <fmt/core.h>

#include "cli/job/control.hpp"
#include "cli/report/receipt.hpp"
#include "cli/report/words.hpp"
#include "spank-plugin/protocol.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr size_t most_conflicts_shown = 20;

// After Slurm's SIGTERM, or if a failed job's output is wanted, the other tasks get their time.
bool dooms_the_rest(const PeerState& seat, const Settings& settings) {
  if (!seat.has_failed() || Signals::has_seen(SIGTERM)) return false;
  return settings.on_failure == Disposition::rollback || (seat.is_over() && !seat.is_complete());
}

void show(const std::vector<Problem>& conflicts) {
  for (size_t i = 0; i < std::min(conflicts.size(), most_conflicts_shown); ++i)
    log::warning("conflict: {} {}", escape(conflicts[i].path), conflicts[i].reason);
  if (conflicts.size() > most_conflicts_shown)
    log::warning("and {} more conflicts", format_count(conflicts.size() - most_conflicts_shown));
}

}  // namespace

OtherNodes::OtherNodes(const JobPlan& plan, Transaction& transaction, View* view)
    : plan_(plan), transaction_(transaction), view_(view) {
  if (!spans_nodes(plan.capture)) return;
  if (!plan.task->is_step) {
    listener_.emplace(spank::steps_socket(::getuid(), number_in_variable("SLURM_JOB_ID")));
  } else if (plan.task->nodes > 1) {
    spawn([this, round = std::shared_ptr(begin(plan.task->nodes - 1, nullptr))] {
      attend(*round, nullptr);
      finish(*round);
    });
  }
}

OtherNodes::~OtherNodes() {
  must_halt_ = is_awaited_ = true;
  round_bell_.ring();
  listener_.reset();
  for (auto& [thread, has_ended] : threads_) {
    if (thread.joinable()) thread.join();  // not one that the system refused to start
  }
}

void OtherNodes::spawn(std::function<void()> work) {
  threads_.remove_if([](auto& each) {
    if (each.second) each.first.join();
    return !each.first.joinable();
  });
  auto& entry = threads_.emplace_back();
  ++running_;
  entry.first = start_thread([this, work = std::move(work), &has_ended = entry.second] {
    try {
      work();
    } catch (const std::exception& error) {
      note_ruin(error);
    }
    has_ended = true;
    --running_;
    bell_.ring();
  });
}

void OtherNodes::watch(Waiter& waiter) const { waiter.on(bell_.fd()).on(listener_ ? listener_->fd() : -1); }

void OtherNodes::step(Job& own_job, OtherTasks& own_tasks) {
  bell_.hush();
  if (listener_) {
    if (own_job.is_over()) return listener_.reset();
    while (std::optional<Connection> srun = listener_->accept())
      spawn([this, caller = std::make_shared<Connection>(std::move(*srun))] { serve(*caller); });
    return;
  }
  if (threads_.empty() || !plan_.task->is_step) return;
  if (must_halt_) own_tasks.stop_all(own_job);
  if (const std::optional<TaskFailure>& own = own_tasks.first_failure();
      own || own_job.status().value_or(0) != 0) {
    const std::lock_guard lock(mutex_);
    const int status = own ? own->wait_status : own_job.status().value_or(0);
    const PeerState seat{{.wait_status = static_cast<uint32_t>(status),
                          .rank = own ? own->rank : 0,
                          .node_name = node_name()}};
    outcome_.note(seat);
    if (dooms_the_rest(seat, plan_.invocation.settings) && !must_halt_.exchange(true)) round_bell_.ring();
  }
  if (own_job.is_over() && own_tasks.are_over() && !is_awaited_.exchange(true)) round_bell_.ring();
}

void OtherNodes::serve(const Connection& srun) {
  const Message request = srun.receive();
  if (request.size() != 2 || request[0] != spank::begin_message) return;
  Message answer{"0"};
  std::unique_ptr<JobStep> round;
  try {
    round = begin(static_cast<uint32_t>(number_in(request[1])), &answer);
  } catch (const std::exception& error) {
    // Nothing is lost yet, but the script may not notice that its step has not run.
    const std::lock_guard lock(mutex_);
    if (outcome_.loss.empty()) outcome_.loss = "a step could not start";
    return srun.send({std::to_string(static_cast<int>(Failure::io)), describe(Mishap::from(error))});
  }
  srun.send(answer);
  attend(*round, &srun);
  srun.send({std::to_string(finish(*round))});
}

// `variables` gets those that make a step's tasks join.
std::unique_ptr<JobStep> OtherNodes::begin(uint32_t parts, std::vector<std::string>* variables) {
  const std::lock_guard turn(turn_);
  if (view_ != nullptr) view_->flush();
  const PartNumber first = std::exchange(next_part_, next_part_ + parts);
  auto round = std::make_unique<JobStep>(transaction_, first, parts, plan_.invocation.settings.node_timeout);
  ++open_rounds_;
  if (variables == nullptr) return round;
  std::vector<std::string> options = plan_.task->options;
  options.push_back(fmt::format("--node-timeout={}s", plan_.invocation.settings.node_timeout.count()));
  variables->insert(variables->end(), {spank::txn_variable, plan_.target().native(), spank::options_variable,
                                       spank::encode_words(options), spank::part_variable,
                                       spank::encode_words({transaction_.id(), std::to_string(first)})});
  return round;
}

// True if the tasks that still run are to be ended.
bool OtherNodes::note_seats(const StepCoordinator& muster) {
  const std::lock_guard lock(mutex_);
  bool is_doomed = false;
  for (const PeerState& seat : muster.peers()) {
    const bool had_loss = !outcome_.loss.empty();
    outcome_.note(seat);
    // At once, since srun may drop the last words of a step in which a task was killed.
    if (!had_loss && !outcome_.loss.empty()) log::warning("{}", outcome_.loss);
    is_doomed = is_doomed || dooms_the_rest(seat, plan_.invocation.settings);
  }
  return is_doomed;
}

void OtherNodes::attend(JobStep& round, const Connection* srun) {
  StepCoordinator& muster = round.coordinator();
  const Duration period = muster.parameters().heartbeat_interval();
  Backoff eagerness(std::max<Duration>(5ms, muster.parameters().parts * 1ms), period / 2);
  for (bool is_srun_there = srun != nullptr; !muster.is_over() || is_srun_there;) {
    const bool is_awaited = srun != nullptr ? !is_srun_there : is_awaited_.load();
    Waiter waiter;
    waiter.on(is_srun_there ? srun->fd() : -1).on(srun == nullptr ? round_bell_.fd() : -1);
    waiter.until(Clock::now() + (is_awaited ? eagerness.next() : period)).wait();
    if (srun == nullptr) round_bell_.hush();
    if (is_srun_there && (srun->is_readable() || is_awaited_)) {
      is_srun_there = false;
      muster.close();
    }
    if (must_halt_) muster.request_stop();
    muster.poll();
    if (!note_seats(muster)) continue;
    muster.request_stop();
    if (srun == nullptr && !must_halt_.exchange(true)) bell_.ring();
  }
  // The merge must not meet this node's tasks at work, or a conflict could pass for an overwrite.
  while (srun == nullptr && !is_awaited_) {
    Waiter().on(round_bell_.fd()).wait();
    round_bell_.hush();
  }
}

int OtherNodes::finish(JobStep& round) {
  const std::lock_guard turn(turn_);
  if (view_ != nullptr) view_->flush();
  const MergeReport report = round.finish();
  --open_rounds_;
  for (const auto& [directory, name] : report.stale) {
    if (view_ != nullptr) view_->invalidate(directory, name);
  }
  show(report.conflicts);

  const std::lock_guard lock(mutex_);
  outcome_.conflicts.insert(outcome_.conflicts.end(), report.conflicts.begin(), report.conflicts.end());
  if (!std::ranges::all_of(round.coordinator().peers(), &PeerState::is_complete))
    return static_cast<int>(Failure::io);
  return report.conflicts.empty() ? 0 : static_cast<int>(Failure::busy);
}

void OtherNodes::note_ruin(const std::exception& error) {
  log::warning("{}", describe(Mishap::from(error)));
  const std::lock_guard lock(mutex_);
  outcome_.is_ruined = must_halt_ = true;
  if (outcome_.loss.empty()) outcome_.loss = "the other nodes' output could not be taken in";
}

void OtherNodes::between_steps(const std::function<void()>& action) {
  if (!spans_nodes(plan_.capture)) return action();
  const std::lock_guard turn(turn_);
  if (view_ == nullptr) throw Error(Failure::usage, "no checkpoint: shared capture commits only at the end");
  if (open_rounds_ > 0) throw Error(Failure::usage, no_checkpoint_in_step);
  if (const std::lock_guard lock(mutex_); outcome_.has_failed() || !outcome_.conflicts.empty())
    throw Error(Failure::usage, "no checkpoint: a step of this job has failed");
  action();
}

Verdict OtherNodes::judge(const Evidence& evidence) {
  const std::lock_guard lock(mutex_);
  return outcome_.judge(evidence);
}

}  // namespace canny
