// Classifies the errors of a target, and retries the calls that fail with a transient error.
#pragma once

#include <functional>

#include "txn/api/target_options.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"

namespace canny {

// Produces delays for exponential back-off. An upper bound starts at `initial_delay` and doubles up to
// `max_delay`. Each delay is a random time between half of that bound and the bound, so that the jobs of a
// cluster do not all retry at the same moment. This class is not thread-safe.
class Backoff {
 public:
  Backoff(Duration initial_delay, Duration max_delay)
      : initial_delay_(initial_delay), max_delay_(max_delay), bound_(initial_delay) {}

  // Returns the next delay.
  Duration next();
  // Sleeps for the next delay.
  void sleep();
  void reset() { bound_ = initial_delay_; }

 private:
  Duration initial_delay_;
  Duration max_delay_;
  Duration bound_;
};

// Returns true for an error that an outage causes, and that may therefore end without anybody's help.
bool is_transient(const IoError& error);

// Returns true if the error means that a name, or the file or directory behind a descriptor, has been
// deleted. These errors are ENOENT and ESTALE. ESTALE also counts as transient.
bool is_gone(const IoError& error);

// Runs the action. Returns true if it succeeds, and false if it throws an error for which is_gone() is true.
bool ignore_missing(const std::function<void()>& action);

// Runs an action that may fail without harm. An IoError goes only to the debug log.
void ignore_io_error(const std::function<void()>& action);

// Runs the action, and repeats it after each transient error until `target.current_retry_timeout()` has
// passed since the first error. It then rethrows the last error. The action must be safe to repeat.
void retry_transient(const TargetOptions& target, const std::function<void()>& action);

// Works like retry_transient(), but rethrows ESTALE at once. Use it for an action on a descriptor that the
// action does not open itself, because a stale descriptor stays stale until its path is resolved again.
void retry_transient_unless_stale(const TargetOptions& target, const std::function<void()>& action);

}  // namespace canny
