// Builds the timeline of one branch from its statistics, and says which samples the manifest should get.
#pragma once

#include <optional>

#include "txn/api/report.hpp"
#include "txn/api/timeline.hpp"
#include "txn/base/mutex.hpp"

namespace canny {

// Any thread may call these functions. Each time counts from the beginning of the transaction.
class TimelineRecorder {
 public:
  // Returns a new sample, unless nothing has changed or the last sample is too recent. The samples get rarer
  // as the job gets older, so their number grows only with the logarithm of its length.
  std::optional<TimelineSample> observe(Duration time, const Statistics& statistics);
  // Call this with the last statistics of an interval. Those of the next interval start at zero again.
  void note_checkpoint(Duration time, const Statistics& statistics);

  [[nodiscard]] Timeline recorded() const;
  // Returns the timeline with one more sample, which has these statistics.
  [[nodiscard]] Timeline up_to(Duration time, const Statistics& statistics) const;

 private:
  [[nodiscard]] TimelineSample sample_of(Duration time, const Statistics& statistics) const REQUIRES(mutex_);

  mutable Mutex mutex_;
  Timeline timeline_ GUARDED_BY(mutex_);
  TimelineSample published_ GUARDED_BY(mutex_);   // This has the totals of the earlier intervals.
  uint64_t peak_scratch_ GUARDED_BY(mutex_) = 0;  // This is the highest use since the last sample.
};

}  // namespace canny
