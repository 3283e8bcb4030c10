// Ends the wait for a backlog that cannot ship before Slurm kills canny. The transaction then saves the rest
// and is stalled, as after Ctrl-C outside Slurm, so `canny commit` can still complete it.
#pragma once

#include <atomic>
#include <thread>

#include "job/slurm/time_limit_guard.hpp"
#include "txn/base/mutex.hpp"
#include "txn/multi_target_transaction.hpp"

namespace canny {

// Returns a cautious estimate of the time to sync or copy the backlog, and to write the snapshot.
Duration time_to_save(const Statistics& statistics);

class SaveTimer : Immovable {
 public:
  SaveTimer(TimeLimitGuard& guard, MultiTargetTransaction& transaction)
      : guard_(guard), transaction_(transaction) {}
  ~SaveTimer() { stop(); }

  // Starts a thread, which sets SignalCatcher::cancel_flag() when it is time to save. Call this after the job
  // has ended. Until stop(), no other thread may call a function of the guard that is not const.
  void start();
  // Call this once the transaction has all of the job's output. Until then nothing can be saved, so the timer
  // leaves a last survey all the time that there is.
  void note_output_complete() { is_output_complete_ = true; }
  void stop();

 private:
  void run();
  bool sleep();
  [[nodiscard]] bool is_time_to_save();

  TimeLimitGuard& guard_;
  MultiTargetTransaction& transaction_;
  std::atomic<bool> is_output_complete_ = false;
  Mutex mutex_;
  ConditionVariable wakeup_;
  bool must_stop_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace canny
