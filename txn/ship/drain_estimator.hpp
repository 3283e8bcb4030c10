// Estimates how long a backlog will take to ship, from the shipper's recent speed. The speed since the start
// would mislead: a job may write a log for a week, and then a large result.
#pragma once

#include <cstdint>

#include "txn/base/basics.hpp"

namespace canny {

class DrainEstimator {
 public:
  // These count from the shipper's start.
  struct Totals {
    Duration busy_time{};  // Any task was running for this long.
    uint64_t bytes = 0;
    uint64_t entries = 0;
  };

  // Call this often while the shipper is busy. Time in which it is idle does not age the measurements.
  void record(const Totals& totals);

  [[nodiscard]] Duration time_for(uint64_t bytes, uint64_t entries) const;
  // Returns for how long the shipper has been busy without sending a byte or finishing an entry.
  [[nodiscard]] Duration time_without_progress() const { return last_.busy_time - last_progress_; }

 private:
  Totals last_;
  Duration last_progress_{};
  // In these sums, the weight of a measurement falls exponentially with its age.
  double seconds_ = 0;
  double bytes_ = 0;
  double entries_ = 0;
};

}  // namespace canny
