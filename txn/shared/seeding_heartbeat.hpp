// The other nodes of an srun wait for the first one while it seeds the shared directory, which may take
// longer than their timeout. So the first node keeps moving that directory's change time.
#pragma once

#include <thread>

#include "txn/base/mutex.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/shared/shared_directory.hpp"

namespace canny {

// The heartbeat lasts as long as this object.
class SeedingHeartbeat : Immovable {
 public:
  explicit SeedingHeartbeat(const SharedDirectory& shared);
  ~SeedingHeartbeat();

  // Returns true if the transaction's shared directory has a heartbeat. That takes a few seconds to find out.
  static bool is_beating(OpenTarget& target, const std::string& transaction);

 private:
  Mutex mutex_;
  ConditionVariable wakeup_;
  bool must_stop_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace canny
