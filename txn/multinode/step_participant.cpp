#include "txn/multinode/step_participant.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <exception>
#include <iterator>
#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/manifest.hpp"
#include "txn/shared/seeding_heartbeat.hpp"
#include "txn/stored.hpp"

namespace canny {
namespace {

// The coordinator may not have created the target yet, and this node's client may have cached that the name
// is missing. So this function stats the nearest directory of the path that exists. That refreshes the cache
// for the next call.
bool target_exists(const TargetOptions& target) {
  Path path = target.path;
  for (; path.has_relative_path(); path = path.parent_path()) {
    try {
      return Directory::open(Storage::or_real(target.storage), path).metadata().exists() &&
             path == target.path;
    } catch (const IoError& error) {
      if (error.code() != ENOENT) throw;
    }
  }
  return path == target.path;
}

// On GlusterFS, a lookup from another client disturbs a mkdir that is in progress, and can leave the new
// directory stale for good. So a name is looked up only once the listing has it. The parent must be small.
std::optional<Directory> find_once_listed(const Directory& parent, const std::string& name) {
  if (!parent.metadata().find(Freshness::fresh) ||
      std::ranges::count(parent.list(), name, &DirectoryItem::name) == 0)
    return std::nullopt;
  return parent.find_directory(name);
}

// The coordinator may be publishing that transaction or waiting for it, before it begins its own.
bool is_other_transaction_at_work(const OpenTarget& target, const std::string& own) {
  return std::ranges::any_of(list_transactions(target.options(), FollowTargets::no),
                             [&](const StoredTransaction& stored) {
                               return stored.id != own && stored.owner && stored.liveness != Liveness::dead;
                             });
}

}  // namespace

StepParticipant::StepParticipant(const TargetOptions& target, StepParameters parameters, uint32_t index,
                                 std::string node_name, std::function<void()> on_instruction)
    : parameters_(std::move(parameters)),
      part_number_(parameters_.first_part + index),
      on_instruction_(std::move(on_instruction)),
      heartbeat_{.index = index, .node_name = std::move(node_name)} {
  wait_for_coordinator(target);
  retry_transient(target, [&] {
    has_own_view_ = directory_->at(rendezvous::base_snapshot_file).exists();
    node_heartbeats_.emplace(directory_->open_directory(rendezvous::node_heartbeat_directory));
  });
  const Heartbeat first_heartbeat = heartbeat_;
  retry_transient(target, [&] { node_heartbeats_->post(first_heartbeat); });
  heartbeat_thread_ = start_thread([this] { run_heartbeat_thread(); });
}

StepParticipant::~StepParticipant() { stop_heartbeat_thread(); }

void StepParticipant::wait_for_coordinator(const TargetOptions& target) {
  Clock::time_point start = Clock::now();
  bool is_overdue = false;
  bool is_busy = false;
  int timeouts = 0;
  Backoff backoff(
      std::max<Duration>(tuning::min_rendezvous_poll_delay,
                         parameters_.parts * tuning::rendezvous_poll_delay_per_node),
      std::max<Duration>(tuning::min_rendezvous_poll_ceiling,
                         parameters_.heartbeat_interval() / tuning::rendezvous_polls_per_heartbeat));
  for (;;) {
    bool is_found = false;
    retry_transient(target, [&] { is_found = try_to_find_coordinator(target); });
    if (is_found) return;
    if (target.cancelled()) throw Cancelled();
    if (is_overdue) {
      throw Error(ErrorKind::io,
                  fmt::format("the job's first node has not shown up in {}", escape(target.path.native())),
                  "the target must be on storage that all nodes share, under the same path");
    }
    // The seeding may end while this node watches it, so the loop looks for the coordinator once more.
    if (since(start) >= parameters_.max_silence()) {
      // The other transaction may have ended just now, so the coordinator gets one more timeout after it.
      const bool was_busy = is_busy;
      is_busy = target_ && ++timeouts < tuning::max_rendezvous_timeouts &&
                is_other_transaction_at_work(*target_, parameters_.transaction);
      is_overdue = !is_busy && !was_busy &&
                   (!target_ || !SeedingHeartbeat::is_beating(*target_, parameters_.transaction));
      start = Clock::now();
    }
    backoff.sleep();
  }
}

// The coordinator made all targets before this node could join. Each look refreshes one more level of the
// path.
std::unique_ptr<OpenTarget> StepParticipant::open_further_target(const TargetOptions& target) {
  auto looks_left = std::distance(target.path.begin(), target.path.end());
  while (!target_exists(target) && looks_left > 0) --looks_left;
  return std::make_unique<OpenTarget>(target);
}

// Each call continues from the directories that earlier calls have opened. Returns true once the
// coordinator's first heartbeat has been read.
bool StepParticipant::try_to_find_coordinator(const TargetOptions& target) {
  if (!target_ && target_exists(target)) target_ = std::make_unique<OpenTarget>(target);
  if (target_ && !directory_) {
    const std::optional<Directory> all_steps =
        rendezvous::find_uncached(target_->root(), rendezvous_root_name(parameters_.transaction));
    if (all_steps) directory_ = find_once_listed(*all_steps, std::to_string(parameters_.first_part));
  }
  if (directory_ && !coordinator_heartbeats_) {
    if (std::optional<Directory> found =
            find_once_listed(*directory_, rendezvous::coordinator_heartbeat_directory))
      coordinator_heartbeats_.emplace(std::move(*found));
  }
  if (coordinator_heartbeats_) instruction_ = read_instruction();
  return coordinator_sequence_ > 0;
}

StepParticipant::Instruction StepParticipant::read_instruction() {
  Instruction instruction = instruction_;
  for (const Heartbeat& heartbeat : coordinator_heartbeats_->read()) {
    coordinator_sequence_ = std::max(coordinator_sequence_, heartbeat.sequence);
    if (heartbeat.phase == Heartbeat::Phase::stopping) instruction = Instruction::stop;
  }
  const Duration silence =
      coordinator_silence_.update(coordinator_sequence_, parameters_.heartbeat_interval());
  return silence >= parameters_.max_silence() ? Instruction::abandoned : instruction;
}

// Posts this node's heartbeat, and reads the coordinator's.
void StepParticipant::exchange_heartbeats(const Heartbeat& heartbeat) {
  Instruction instruction = instruction_;
  try {
    node_heartbeats_->post(heartbeat);
    instruction = read_instruction();
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    if (is_gone(error)) instruction = Instruction::abandoned;
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
    instruction = Instruction::abandoned;
  }
  if (instruction_.exchange(instruction) != instruction) on_instruction_();
}

void StepParticipant::run_heartbeat_thread() {
  const activity::CallRoleScope role(activity::CallRole::heartbeat);
  MutexLock lock(mutex_);
  while (instruction_ != Instruction::abandoned) {
    wakeup_.wait_for(lock, parameters_.heartbeat_interval(),
                     [&]() REQUIRES(mutex_) { return has_unposted_failure_ || is_leaving_; });
    if (is_leaving_) return;
    has_unposted_failure_ = false;
    const Heartbeat heartbeat = heartbeat_;
    lock.unlock();
    exchange_heartbeats(heartbeat);
    lock.lock();
  }
}

void StepParticipant::stop_heartbeat_thread() {
  if (!heartbeat_thread_.joinable()) return;
  {
    const MutexLock lock(mutex_);
    is_leaving_ = true;
  }
  wakeup_.notify_one();
  heartbeat_thread_.join();
}

void StepParticipant::note_failure(uint32_t rank, int wait_status) {
  const MutexLock lock(mutex_);
  if (heartbeat_.wait_status != 0 || wait_status == 0) return;
  heartbeat_.wait_status = static_cast<uint32_t>(wait_status);
  heartbeat_.rank = rank;
  has_unposted_failure_ = true;
  wakeup_.notify_one();
}

void StepParticipant::leave(Heartbeat::Phase phase) {
  stop_heartbeat_thread();
  Heartbeat last_heartbeat;
  {
    const MutexLock lock(mutex_);
    heartbeat_.phase = phase;
    last_heartbeat = heartbeat_;
  }
  try {
    retry_transient(target_->options(), [&] { node_heartbeats_->post(last_heartbeat); });
  } catch (const IoError& error) {
    // The coordinator may have read the heartbeat, and deleted the rendezvous directory, before the server's
    // reply reached this node.
    if (!is_gone(error)) throw;
    instruction_ = Instruction::abandoned;
  }
}

void StepParticipant::await_decision() {
  const Clock::time_point start = Clock::now();
  Backoff backoff(tuning::first_decision_poll_delay, parameters_.heartbeat_interval());
  try {
    while (instruction_ != Instruction::abandoned && since(start) < parameters_.max_silence()) {
      const auto manifest = Manifest::find(*target_, parameters_.transaction);
      if (!manifest || !manifest->owner()) return;
      backoff.sleep();
    }
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace canny
