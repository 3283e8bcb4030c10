// Waiting for a target that fails, or for a neighbour.
#pragma once

#include <functional>

#include "txn/api/target_options.hpp"
#include "txn/base/error.hpp"

namespace canny {

// Delays that double up to a ceiling, with jitter so that a cluster's jobs do not all return at once.
class Backoff {
 public:
  Backoff(Duration first, Duration ceiling) : first_(first), ceiling_(ceiling), step_(first) {}

  Duration next();
  void sleep();
  void reset() { step_ = first_; }

 private:
  Duration first_;
  Duration ceiling_;
  Duration step_;
};

// True for the errors of an outage, which may pass without anybody's help.
bool is_transient(const IoError& error);

// True if the error means that a name, or the directory or file that a descriptor stands for, has been
// deleted.
bool is_gone(const IoError& error);
// Runs the action, and returns false if it fails with such an error.
bool ignore_missing(const std::function<void()>& action);

// Repeats an action, which must be safe to repeat, while it fails transiently and patience lasts.
void retry_transient(const TargetOptions& target, const std::function<void()>& action);
// The same, for an action on a descriptor that it does not open itself. ESTALE is then thrown at once, since
// only resolving the path again can help.
void retry_transient_unless_stale(const TargetOptions& target, const std::function<void()>& action);

}  // namespace canny
