#include "job/control/watchdog.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <future>
#include <memory>

#include "job/api/error_report.hpp"
#include "job/process/helper_process.hpp"
#include "job/slurm/slurm_job.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr Duration tick = 100ms;
// The failover of a file server takes minutes.
constexpr Duration default_limit = 10min;
// One sync of a large file may take seconds. Under Slurm the limit is longer, because scratch may be erased
// after the job, so giving up costs more.
constexpr Duration limit_after_signal = 4s;
constexpr Duration limit_after_signal_in_slurm = 10s;
// A job may treat a signal as a warning and run for hours more, so the watchdog forgets a signal after this
// time.
constexpr Duration signal_expiry = 1min;
constexpr Duration limit_after_saving = 2s;
// This limit catches a hang outside the watched calls, for example while a path is being resolved.
constexpr Duration limit_without_calls = 20s;
constexpr Duration min_limit_for_saving = 1min;
constexpr Duration limit_for_flush = 2s;

int stop_signal() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    ::sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN && times_signalled(number) > 0) return number;
  }
  return 0;
}

// Many jobs survive SIGHUP, so that signal is no reason to kill a running job.
unsigned stop_signals(bool has_running_job) {
  if (stop_signal() == 0) return 0;
  return times_signalled(SIGINT) + times_signalled(SIGTERM) + (has_running_job ? 0 : times_signalled(SIGHUP));
}

void count_while(bool condition, Duration& time) { time = condition ? time + tick : Duration(); }

int report_without_transaction(const Error& cause) {
  print_message(describe(ErrorReport::from(cause)) +
                "\n  once it answers again, `canny status` shows what is left");
  return stop_signal() != 0 ? 128 + stop_signal() : static_cast<int>(cause.kind());
}

}  // namespace

Watchdog& Watchdog::instance() {
  static Watchdog& watchdog = *new Watchdog;  // The thread outlives main(), so never destroy this.
  return watchdog;
}

void Watchdog::start(std::optional<std::chrono::seconds> give_up_after) {
  Watchdog& watchdog = instance();
  if (watchdog.limit_ != Duration()) return;
  fork_helper_process();
  watchdog.limit_ = give_up_after ? Duration(*give_up_after) : default_limit;
  watchdog.short_limit_ = is_in_slurm_job() ? limit_after_signal_in_slurm : limit_after_signal;
  start_thread([&watchdog] { watchdog.run(); }).detach();
}

void Watchdog::set_handler(Handler handler) {
  const MutexLock lock(mutex_);
  handler_ = std::move(handler);
  if (handler_.give_up) exit_status_.reset();
}

void Watchdog::note_job_start(RunningJob job) {
  const MutexLock lock(mutex_);
  job_ = std::move(job);
}

void Watchdog::note_job_end() {
  const MutexLock lock(mutex_);
  job_.reset();
}

void Watchdog::set_job_deadline(const Deadline& time, std::string reason) {
  const MutexLock lock(mutex_);
  job_deadline_ = time;
  job_deadline_reason_ = std::move(reason);
}

void Watchdog::set_urgent_from(const Deadline& time) {
  const MutexLock lock(mutex_);
  urgent_from_ = time;
  if (has_passed(time)) is_urgent_ = true;
}

void Watchdog::note_outcome(int status) {
  const MutexLock lock(mutex_);
  exit_status_ = status;
}

void Watchdog::run() {
  for (Observations observed;;) {
    std::this_thread::sleep_for(tick);
    const MutexLock lock(mutex_);
    observe(observed);
    is_urgent_ = observed.since_signal || has_passed(urgent_from_);
    if (should_give_up(observed)) give_up(observed);
  }
}

void Watchdog::observe(Observations& observed) {
  const activity::CallCounts counts = activity::counts();
  const bool made_no_progress = observed.progress == counts.progress;
  observed.progress = counts.progress;
  count_while(made_no_progress && counts.in_flight > 0, observed.without_reply);
  count_while(made_no_progress && observed.since_signal && !job_, observed.without_progress);
  count_while(job_ && job_->is_blocked(), observed.job_blocked);
  count_while(handler_.has_saved && handler_.has_saved(), observed.since_saving);
  if (const unsigned signals = stop_signals(job_.has_value()); signals > observed.signals) {
    observed.signals = signals;
    observed.since_signal = Duration();
  } else if (observed.since_signal) {
    *observed.since_signal += tick;
    if (job_ && *observed.since_signal > signal_expiry) observed.since_signal.reset();
  }
}

bool Watchdog::should_give_up(const Observations& observed) const {
  if (has_passed(job_deadline_)) return true;
  const bool is_too_late = is_urgent_ && observed.without_reply >= short_limit_;
  if (job_) return is_too_late && observed.job_blocked >= short_limit_;
  const bool is_stuck_elsewhere =
      !handler_.give_up && !exit_status_ && observed.without_progress >= limit_without_calls;
  return is_too_late || is_stuck_elsewhere || observed.without_reply >= limit_ ||
         (observed.since_saving >= limit_after_saving && !exit_status_);
}

// The job dies with this process, and writes that are only in the kernel's cache would be lost. Returns the
// text that tells the user what happened to the job.
std::string Watchdog::flush_job() const {
  constexpr const char* not_flushed =
      "the job was killed before it had finished, and its last writes to open files may be missing";
  if (has_passed(job_deadline_)) return job_deadline_reason_ + "; " + not_flushed;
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
  return not_flushed;
}

std::string Watchdog::describe_cause(const Observations& observed) const {
  if (has_passed(job_deadline_)) return "Slurm is about to kill canny, and the job has not ended";
  if (observed.without_reply < 1s) return "the storage does not answer";
  return fmt::format("the storage has not answered for {}", format_duration(observed.without_reply));
}

void Watchdog::give_up(const Observations& observed) {
  int status = exit_status_.value_or(static_cast<int>(ErrorKind::io));
  const Error cause(ErrorKind::io, describe_cause(observed));
  // The rescue or scratch directory may hang too, so the handler runs on another thread. This thread holds
  // the mutex on its behalf.
  std::packaged_task<int()> report([&]() REQUIRES(mutex_) {
    const activity::CallRoleScope local(activity::CallRole::local);
    if (!handler_.give_up) return report_without_transaction(cause);
    return handler_.give_up(cause, flush_job());
  });
  std::future<int> reported = report.get_future();
  if (!exit_status_) {
    start_thread([&] { report(); }).detach();
    uint64_t progress = 0;
    do {
      progress = activity::counts().progress;
      if (reported.wait_for(std::max(limit_, min_limit_for_saving)) == std::future_status::ready) {
        status = reported.get();
      }
    } while (reported.valid() && progress != activity::counts().progress);
    if (reported.valid()) print_message("saving the output hangs too; `canny status` shows what is left");
  }
  static_cast<void>(std::fflush(stdout));
  exit_immediately(status);
}

}  // namespace canny
