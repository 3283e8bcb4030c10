#include "job/supervisor/save_timer.hpp"

#include "job/control/watchdog.hpp"
#include "job/process/signals.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr Duration tick = 200ms;

Duration time_at(uint64_t per_second, uint64_t amount) {
  return std::chrono::milliseconds(amount / (per_second / 1000));
}

Duration time_for_snapshot(const Statistics& statistics) {
  return time_at(tuning::saved_entries_per_second, statistics.entries);
}

}  // namespace

Duration time_to_save(const Statistics& statistics) {
  return time_for_snapshot(statistics) + time_at(tuning::saved_bytes_per_second, statistics.backlog_bytes);
}

void SaveTimer::start() {
  thread_ = start_thread([this] {
    try {
      run();
    } catch (const std::exception& error) {
      log::debug("{}", error.what());
    }
  });
}

void SaveTimer::stop() {
  {
    const MutexLock lock(mutex_);
    must_stop_ = true;
    wakeup_.notify_all();
  }
  if (thread_.joinable()) thread_.join();
}

// Returns false if the thread must stop.
bool SaveTimer::sleep() {
  MutexLock lock(mutex_);
  return !wakeup_.wait_for(lock, tick, [&]() REQUIRES(mutex_) { return must_stop_; });
}

// A target may be faster than the saving. So a backlog that will probably drain in time goes on shipping,
// until only the time for a snapshot in scratch is left.
bool SaveTimer::is_time_to_save() {
  const Statistics statistics = transaction_.statistics();
  const Deadline save_at = guard_.update_save_time(time_to_save(statistics));
  if (!save_at) return false;
  const Clock::time_point now = Clock::now();
  const Clock::time_point latest = *save_at - time_for_snapshot(statistics);
  if (now >= latest) return true;
  return is_output_complete_ && now + time_to_save(statistics) >= *save_at &&
         now + statistics.drain_estimate > latest;
}

void SaveTimer::run() {
  do {
    if (!sleep()) return;
  } while (!is_time_to_save());
  if (transaction_.has_open_branch())
    log::warning("Slurm will kill the job before all output has reached the target, so canny saves the rest");
  Watchdog::instance().set_urgent_from(Clock::now());
  SignalCatcher::cancel();
  // If canny is killed while it saves, recovery on another node must not take the transaction for a dead one.
  for (Transaction* branch : transaction_.branches()) {
    if (branch->status() == TransactionStatus::open) branch->keep_if_killed();
  }
}

}  // namespace canny
