// Ends a command whose target hangs. When a call to the target fails, its caller retries and finally gives
// up. But a call that hangs never returns to its caller, so a separate thread watches the progress of all
// calls. Any thread may use the Watchdog.
#pragma once

#include <atomic>
#include <functional>

#include "job/process/poll_set.hpp"
#include "txn/base/error.hpp"
#include "txn/base/mutex.hpp"

namespace canny {

class Watchdog : Immovable {
 public:
  // Holds the callbacks of the transaction that is in progress.
  struct Handler {
    // Saves as much output as possible, tells the user, and returns the exit status. The process then exits.
    // If a job was still running, `job_end_reason` says what happened to it.
    std::function<int(const Error& cause, const std::string& job_end_reason)> give_up;
    // Returns true once the output is saved. The remaining work is then not worth a long wait.
    std::function<bool()> has_saved;
  };

  struct RunningJob {
    // Returns true while a file system call of the job is waiting for canny.
    std::function<bool()> is_blocked;
    // Makes the kernel send the job's cached writes to canny. This call may hang.
    std::function<void()> flush;
  };

  // Forks the helper process, and starts the watchdog's thread in it. No other thread may be running yet. A
  // second call does nothing. An empty `give_up_after` means ten minutes.
  static void start(std::optional<std::chrono::seconds> give_up_after);
  // Returns the process's only watchdog, which does nothing until start() is called.
  static Watchdog& instance();

  // Replaces the handler. If the watchdog is already giving up, this call never returns.
  void set_handler(Handler handler);

  // While a job runs, the target may hang for any length of time. The watchdog gives up only if the job has
  // been told to end and `is_blocked` stays true.
  void note_job_start(RunningJob job);
  void note_job_end();

  // The watchdog gives up at this time, even if the target makes progress. Use it while the last writes of a
  // killed job may be waiting for room in scratch. `reason` says why the job is being ended. An empty
  // deadline withdraws the earlier one.
  void set_job_deadline(const Deadline& time, std::string reason = {});

  // From this time on, the watchdog uses the same short timeout as after a signal.
  void set_urgent_from(const Deadline& time);
  // Returns a flag that is true while the short timeout applies. TargetOptions::kill_imminent points to it,
  // so that the retries are shortened too.
  [[nodiscard]] const std::atomic<bool>& urgent_flag() const { return is_urgent_; }

  // Tells the watchdog that the command is about to report its own outcome. If the watchdog is already giving
  // up, this call never returns.
  void note_outcome(int status);

 private:
  // These times are counted in ticks of the watchdog's loop, and not read from a clock. So time in which the
  // process was suspended does not count against the target.
  struct Observations {
    uint64_t progress = 0;
    unsigned signals = 0;
    Duration without_reply{};     // Calls were in flight for this long, and none returned.
    Duration without_progress{};  // No call returned for this long, whether or not any was in flight.
    Duration job_blocked{};
    Duration since_saving{};
    std::optional<Duration> since_signal;
  };

  Watchdog() = default;
  [[noreturn]] void run();
  void observe(Observations& observed) REQUIRES(mutex_);
  [[nodiscard]] bool should_give_up(const Observations& observed) const REQUIRES(mutex_);
  [[noreturn]] void give_up(const Observations& observed) REQUIRES(mutex_);
  [[nodiscard]] std::string describe_cause(const Observations& observed) const REQUIRES(mutex_);
  [[nodiscard]] std::string flush_job() const REQUIRES(mutex_);

  Duration limit_{};
  Duration short_limit_{};
  std::atomic<bool> is_urgent_ = false;

  Mutex mutex_;  // Once the watchdog gives up, it never releases this mutex.
  Handler handler_ GUARDED_BY(mutex_);
  std::optional<RunningJob> job_ GUARDED_BY(mutex_);
  Deadline job_deadline_ GUARDED_BY(mutex_);
  std::string job_deadline_reason_ GUARDED_BY(mutex_);
  Deadline urgent_from_ GUARDED_BY(mutex_);
  std::optional<int> exit_status_ GUARDED_BY(mutex_);
};

}  // namespace canny
