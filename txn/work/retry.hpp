// Waiting for a target that fails, or for a neighbour.
#pragma once

#include <functional>

#include "txn/base/error.hpp"
#include "txn/target.hpp"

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

// Repeats an action, which must be safe to repeat, while it fails transiently and patience lasts.
void persist(const Target& target, const std::function<void()>& action);

}  // namespace canny
