#include "txn/multinode/step_participant.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "txn/base/activity.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/manifest.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

// The coordinator may not have made the target yet, and this client may remember that.
bool exists_by_now(const TargetOptions& target) {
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

}  // namespace

StepParticipant::StepParticipant(const TargetOptions& target, StepParameters terms, uint32_t seat,
                                 std::string node_name, std::function<void()> on_call)
    : terms_(std::move(terms)),
      on_call_(std::move(on_call)),
      own_{.seat = seat, .node_name = std::move(node_name)} {
  const Clock::time_point start = Clock::now();
  Backoff backoff(std::max<Duration>(5ms, terms_.parts * 1ms),
                  std::max<Duration>(100ms, terms_.period() / 8));
  for (bool is_found = false;; backoff.sleep()) {
    retry_transient(target, [&] { is_found = try_to_find(target); });
    if (is_found) break;
    if (target.cancelled()) throw Cancelled();
    if (since(start) < terms_.longest_silence()) continue;
    throw Error(Failure::io,
                fmt::format("the job's first node has not shown up in {}", escape(target.path.native())),
                "the target must be on storage that all nodes share, under the same path");
  }
  retry_transient(target, [&] {
    has_own_view_ = directory_->at(rendezvous::base).exists();
    marks_.emplace(directory_->open_directory(rendezvous::marks));
  });
  retry_transient(target, [&] { marks_->post(own_); });
  thread_ = start_thread([this] { keep_in_touch(); });
}

StepParticipant::~StepParticipant() { stop_reporting(); }

bool StepParticipant::try_to_find(const TargetOptions& target) {
  if (!target_ && exists_by_now(target)) target_ = std::make_unique<OpenTarget>(target);
  if (target_ && !directory_) {
    const std::optional<Directory> rolls =
        rendezvous::find_uncached(target_->root(), rendezvous_root_name(terms_.transaction));
    if (rolls) directory_ = rendezvous::find_uncached(*rolls, std::to_string(terms_.first));
  }
  if (directory_ && !lead_) {
    if (std::optional<Directory> lead = rendezvous::find_uncached(*directory_, rendezvous::lead))
      lead_.emplace(std::move(*lead));
  }
  if (lead_) call_ = listen();
  return lead_beat_ > 0;
}

StepParticipant::Call StepParticipant::listen() {
  Call call = call_;
  for (const Heartbeat& mark : lead_->read()) {
    lead_beat_ = std::max(lead_beat_, mark.beat);
    if (mark.phase == Heartbeat::Phase::stopping) call = Call::stop;
  }
  return silence_.note(lead_beat_, terms_.period()) >= terms_.longest_silence() ? Call::abandoned : call;
}

void StepParticipant::keep_in_touch() {
  const activity::RoleScope heartbeat(activity::Role::heartbeat);
  std::unique_lock lock(mutex_);
  while (call_ != Call::abandoned) {
    news_.wait_for(lock, terms_.period(), [&] { return has_news_ || is_leaving_; });
    if (is_leaving_) return;
    has_news_ = false;
    const Heartbeat mark = own_;
    lock.unlock();
    Call call = call_;
    try {
      marks_->post(mark);
      call = listen();
    } catch (const IoError& error) {
      log::debug("{}", error.what());
      if (is_gone(error)) call = Call::abandoned;
    } catch (const std::exception& error) {
      log::warning("{}", error.what());
      call = Call::abandoned;
    }
    if (call_.exchange(call) != call) on_call_();
    lock.lock();
  }
}

void StepParticipant::stop_reporting() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    is_leaving_ = true;
  }
  news_.notify_one();
  thread_.join();
}

void StepParticipant::note_failure(uint32_t task, int wait_status) {
  const std::lock_guard lock(mutex_);
  if (own_.wait_status != 0 || wait_status == 0) return;
  own_.wait_status = static_cast<uint32_t>(wait_status);
  own_.task = task;
  has_news_ = true;
  news_.notify_one();
}

void StepParticipant::leave(Heartbeat::Phase phase) {
  stop_reporting();
  own_.phase = phase;
  try {
    retry_transient(target_->options(), [&] { marks_->post(own_); });
  } catch (const IoError& error) {
    // The coordinator may have read the mark and deleted the roll before the answer came.
    if (!is_gone(error)) throw;
    call_ = Call::abandoned;
  }
}

void StepParticipant::await_decision() {
  const Clock::time_point start = Clock::now();
  Backoff backoff(20ms, terms_.period());
  try {
    while (call_ != Call::abandoned && since(start) < terms_.longest_silence()) {
      const auto manifest = Manifest::find(*target_, terms_.transaction);
      if (!manifest || !manifest->owner()) return;
      backoff.sleep();
    }
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace canny
