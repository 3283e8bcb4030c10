// The options that every operation on a target needs: the target's path, the number of workers, and how long
// to wait when the target fails.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "txn/api/owner.hpp"
#include "txn/api/report.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/basics.hpp"

namespace canny {

class ObjectStore;
class OpenTarget;
class Storage;

// Says how many workers make calls to the target in parallel.
struct WorkerCount {
  // canny uses this number of workers. If it is 0, canny searches for the best number.
  unsigned fixed = 0;
  // This maximum applies both to a fixed number and to the search.
  unsigned max = tuning::default_max_workers;
  // The search starts at this number, unless it is 0. Pass the number that was best on this file system last
  // time.
  unsigned hint = 0;
};

struct TargetOptions {
  Path path;  // This is an absolute path without symlinks, or the URL of a prefix in an object store.
  WorkerCount workers;
  std::string run_id;  // See Owner::run_id.
  LivenessCheck liveness_check;
  // Returns true if a job's view covers a path for this process, and so hides the transactions there. The
  // function may be empty.
  std::function<bool(const Path&)> is_covered;

  // canny retries a failing call to the target for this long, once somebody is waiting for the result.
  Duration retry_timeout = tuning::default_retry_timeout;
  // canny waits this long for the lock of another commit whose owner is not known to be alive or dead.
  Duration lock_timeout = tuning::default_lock_timeout;

  // When this flag becomes true, waits end by throwing Cancelled. Publishing is never interrupted. A signal
  // handler may set the flag. The pointer may be null.
  const std::atomic<bool>* cancel = nullptr;
  // When this flag becomes true, the process is about to be killed, so retries last a few seconds at most.
  // The pointer may be null.
  const std::atomic<bool>* kill_imminent = nullptr;
  // A job's writes wait while its backlog would take longer to ship than this function returns. canny calls
  // it only if there is a considerable backlog, and holds the tree's lock meanwhile. The function may be
  // empty.
  std::function<Duration()> max_drain_time;

  // A commit stores its current phase here, for a progress display. The pointer may be null.
  std::atomic<CommitPhase>* phase = nullptr;
  // All calls to the target go through this interface. Null means the real system calls. Tests pass a double.
  Storage* storage = nullptr;
  // The search for the best number of workers skips a double. Set this if `storage` wraps the real calls.
  bool is_storage_real = false;
  // This interface is used in the same way to write saved output in scratch or in the rescue directory.
  Storage* local_storage = nullptr;

  // This is empty for a file system. See txn/s3/target.hpp.
  std::function<std::unique_ptr<ObjectStore>(OpenTarget&)> open_object_store;

  [[nodiscard]] bool is_object_store() const { return open_object_store != nullptr; }
  [[nodiscard]] bool cancelled() const { return cancel != nullptr && *cancel; }

  void report_phase(CommitPhase now) const {
    if (phase != nullptr) *phase = now;
  }
  // Returns `retry_timeout`, or a shorter time if `cancel` or `kill_imminent` is set.
  [[nodiscard]] Duration current_retry_timeout() const {
    if (cancelled()) return std::min(retry_timeout, tuning::max_retry_timeout_after_cancel);
    if (kill_imminent != nullptr && *kill_imminent)
      return std::min(retry_timeout, tuning::max_retry_timeout_before_kill);
    return retry_timeout;
  }
};

}  // namespace canny
