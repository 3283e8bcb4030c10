// Ends a command whose target hangs. A call that fails is retried and given up by whoever made it, but one
// that hangs never returns, so a thread of its own watches all of them. Any thread may call.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "cli/job/waiter.hpp"
#include "cli/settings/settings.hpp"
#include "txn/base/error.hpp"

namespace canny {

class Watchdog : Immovable {
 public:
  // What the command in progress does when the watchdog gives up.
  struct Handler {
    // Saves what can be saved, tells the user, and returns the exit status. The process then exits.
    // If a job was still running, `job_fate` says what became of it.
    std::function<int(const Error& cause, const std::string& job_fate)> give_up;
    // True once the output is saved, so that the rest of the work is not worth waiting for.
    std::function<bool()> has_saved;
  };

  struct RunningJob {
    // True while some call of the job's waits for canny.
    std::function<bool()> is_blocked;
    // Brings in the job's writes that the kernel still caches. It may hang.
    std::function<void()> flush;
  };

  // Moves the command to a helper process and starts watching there. No other thread may be running yet. A
  // second call does nothing.
  static void start(const Settings& settings);
  // The process has one, which does nothing until start().
  static Watchdog& instance();

  // Waits for ever if the earlier handler is running.
  void set_handler(Handler handler);

  // While a job runs the target may hang for any time, unless the job is told to end and `is_blocked` stays
  // true.
  void note_job_start(RunningJob job);
  void note_job_end();

  // From this time on, the target gets no longer than after a signal.
  void hurry_from(const Deadline& time);
  // For Target::hurry.
  [[nodiscard]] const std::atomic<bool>& hurry_flag() const { return is_hurried_; }

  // The command is about to report its outcome itself. Waits for ever if the watchdog has begun to.
  void note_outcome(int status);

 private:
  // Times are counted in ticks, so that a suspended process does not blame its target.
  struct Observations {
    uint64_t progress = 0;
    unsigned signals = 0;
    Duration silence{};   // calls were in flight, and none returned
    Duration idleness{};  // none returned, whether or not any was in flight
    Duration blockage{};
    Duration since_saving{};
    std::optional<Duration> since_signal;
  };

  Watchdog() = default;
  [[noreturn]] void watch();
  void observe(Observations& seen);
  [[nodiscard]] bool is_hopeless(const Observations& seen) const;
  [[noreturn]] void give_up(const Observations& seen);
  [[nodiscard]] std::string abandon_job() const;

  Duration limit_{};
  Duration limit_in_a_hurry_{};
  std::atomic<bool> is_hurried_ = false;

  std::mutex mutex_;  // guards the rest; it is never released once the watchdog gives up
  Handler handler_;
  std::optional<RunningJob> job_;
  Deadline hurry_from_;
  std::optional<int> status_;
};

}  // namespace canny
