#include "cli/driver/watchdog.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <future>
#include <memory>

#include "cli/helper.hpp"
#include "cli/report/receipt.hpp"
#include "cli/slurm/slurm_job.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr Duration watch_interval = 100ms;
// A server's failover takes minutes.
constexpr Duration default_limit = 10min;
// One sync of a large file may take seconds. Under Slurm giving up costs more, since scratch may be erased.
constexpr Duration limit_after_signal = 4s;
constexpr Duration limit_after_signal_in_slurm = 10s;
// A job may take a signal as a warning, and go on for hours.
constexpr Duration memory_of_signal = 1min;
constexpr Duration limit_after_saving = 2s;
// For a hang outside the watched calls, as while a path is resolved.
constexpr Duration limit_without_calls = 20s;
constexpr Duration least_patience_with_saving = 1min;
constexpr Duration limit_for_flush = 2s;

int stop_signal() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    ::sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN && times_signalled(number) > 0) return number;
  }
  return 0;
}

// Many jobs outlive a hang-up, so that is no reason to kill one.
unsigned stop_signals(bool has_running_job) {
  if (stop_signal() == 0) return 0;
  return times_signalled(SIGINT) + times_signalled(SIGTERM) + (has_running_job ? 0 : times_signalled(SIGHUP));
}

void count_while(bool condition, Duration& time) { time = condition ? time + watch_interval : Duration(); }

int report_without_transaction(const Error& cause) {
  print_message(describe(Mishap::from(cause)) +
                "\n  once it answers again, `canny status` shows what is left");
  return stop_signal() != 0 ? 128 + stop_signal() : static_cast<int>(cause.failure());
}

}  // namespace

Watchdog& Watchdog::instance() {
  static Watchdog& watchdog = *new Watchdog;  // Its thread outlives main().
  return watchdog;
}

void Watchdog::start(const Settings& settings) {
  Watchdog& watchdog = instance();
  if (watchdog.limit_ != Duration()) return;
  continue_in_helper();
  watchdog.limit_ = settings.give_up_after ? Duration(*settings.give_up_after) : default_limit;
  watchdog.limit_in_a_hurry_ = SlurmJob::current() ? limit_after_signal_in_slurm : limit_after_signal;
  start_thread([&watchdog] { watchdog.watch(); }).detach();
}

void Watchdog::set_handler(Handler handler) {
  const std::lock_guard lock(mutex_);
  handler_ = std::move(handler);
  if (handler_.give_up) status_.reset();
}

void Watchdog::note_job_start(RunningJob job) {
  const std::lock_guard lock(mutex_);
  job_ = std::move(job);
}

void Watchdog::note_job_end() {
  const std::lock_guard lock(mutex_);
  job_.reset();
}

void Watchdog::hurry_from(const Deadline& time) {
  const std::lock_guard lock(mutex_);
  hurry_from_ = time;
}

void Watchdog::note_outcome(int status) {
  const std::lock_guard lock(mutex_);
  status_ = status;
}

void Watchdog::watch() {
  for (Observations seen;;) {
    std::this_thread::sleep_for(watch_interval);
    const std::lock_guard lock(mutex_);
    observe(seen);
    is_hurried_ = seen.since_signal || has_passed(hurry_from_);
    if (is_hopeless(seen)) give_up(seen);
  }
}

void Watchdog::observe(Observations& seen) {
  const activity::Counts counts = activity::counts();
  const bool stands_still = std::exchange(seen.progress, counts.progress) == counts.progress;
  count_while(stands_still && counts.in_flight > 0, seen.silence);
  count_while(stands_still && seen.since_signal && !job_, seen.idleness);
  count_while(job_ && job_->is_blocked(), seen.blockage);
  count_while(handler_.has_saved && handler_.has_saved(), seen.since_saving);
  if (const unsigned signals = stop_signals(job_.has_value()); signals > seen.signals) {
    seen.signals = signals;
    seen.since_signal = Duration();
  } else if (seen.since_signal) {
    *seen.since_signal += watch_interval;
    if (job_ && *seen.since_signal > memory_of_signal) seen.since_signal.reset();
  }
}

bool Watchdog::is_hopeless(const Observations& seen) const {
  const bool is_too_late = is_hurried_ && seen.silence >= limit_in_a_hurry_;
  if (job_) return is_too_late && seen.blockage >= limit_in_a_hurry_;
  const bool is_stuck_elsewhere = !handler_.give_up && !status_ && seen.idleness >= limit_without_calls;
  return is_too_late || is_stuck_elsewhere || seen.silence >= limit_ ||
         (seen.since_saving >= limit_after_saving && !status_);
}

// The job dies with this process, and the writes that only the kernel has would be lost.
std::string Watchdog::abandon_job() const {
  if (!job_) return "";
  auto flush = std::make_shared<std::packaged_task<void()>>(job_->flush);
  std::future<void> flushed = flush->get_future();
  start_thread([flush] { (*flush)(); }).detach();
  try {
    if (flushed.wait_for(limit_for_flush) == std::future_status::ready) {
      flushed.get();
      return "the job was killed before it had finished";
    }
  } catch (const std::exception& error) {
    log::debug("{}", error.what());
  }
  return "the job was killed before it had finished, and its last writes to open files may be missing";
}

void Watchdog::give_up(const Observations& seen) {
  int status = status_.value_or(static_cast<int>(Failure::io));
  const Error cause(Failure::io, seen.silence >= 1s ? fmt::format("the storage has not answered for {}",
                                                                  format_duration(seen.silence))
                                                    : "the storage does not answer");
  // The place that the output is saved to may hang too.
  std::packaged_task<int()> report([&] {
    const activity::RoleScope local(activity::Role::local);
    return handler_.give_up ? handler_.give_up(cause, abandon_job()) : report_without_transaction(cause);
  });
  std::future<int> reported = report.get_future();
  if (!status_) {
    start_thread([&] { report(); }).detach();
    uint64_t progress = 0;
    do {
      progress = activity::counts().progress;
      if (reported.wait_for(std::max(limit_, least_patience_with_saving)) != std::future_status::ready)
        continue;
      status = reported.get();
    } while (reported.valid() && progress != activity::counts().progress);
    if (reported.valid()) print_message("saving the output hangs too; `canny status` shows what is left");
  }
  static_cast<void>(std::fflush(stdout));
  exit_at_once(status);
}

}  // namespace canny
