#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include "txn/api/owner.hpp"
#include "txn/base/basics.hpp"

namespace canny {

class Storage;

struct WorkerCount {
  unsigned fixed = 0;   // 0 lets canny find the best number
  unsigned most = 128;  // bounds both
  unsigned hint = 0;    // where the search starts: what was best on this file system last time
};

// Where a transaction's output goes, and how to behave there.
struct TargetOptions {
  Path path;  // absolute, with no symlinks
  WorkerCount workers;
  std::string run;  // see Owner::run
  LivenessCheck liveness_check;

  // How long to go on retrying a failing target once somebody is waiting for the result.
  Duration retry_timeout = std::chrono::seconds(10);
  // How long to wait for another commit whose owner cannot be shown to be alive or dead.
  Duration lock_timeout = std::chrono::seconds(120);
  // Once it is set, perhaps by a signal handler, waits end in Cancelled. Publishing is never cut short.
  const std::atomic<bool>* cancel = nullptr;

  // Once it is set, this process is about to be killed, so the patience is a few seconds at most.
  const std::atomic<bool>* hurry = nullptr;
  // Tests put a double here. Null stands for the real system calls.
  Storage* storage = nullptr;
  // For the output that is kept in scratch or in the rescue directory, when the target cannot take it.
  Storage* local_storage = nullptr;

  [[nodiscard]] bool cancelled() const { return cancel != nullptr && *cancel; }
  [[nodiscard]] Duration current_retry_timeout() const {
    if (cancelled()) return std::min<Duration>(retry_timeout, std::chrono::seconds(1));
    if (hurry != nullptr && *hurry) return std::min<Duration>(retry_timeout, std::chrono::seconds(5));
    return retry_timeout;
  }
};

}  // namespace canny
