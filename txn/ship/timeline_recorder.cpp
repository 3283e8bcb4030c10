#include "txn/ship/timeline_recorder.hpp"

#include <algorithm>

namespace canny {

TimelineSample TimelineRecorder::sample_of(Duration time, const Statistics& statistics) const {
  const uint64_t written = published_.written + statistics.bytes;
  return {time, written, written - std::min(statistics.backlog_bytes, statistics.bytes),
          std::max(peak_scratch_, statistics.scratch_bytes),
          published_.waited + statistics.scratch_wait_time};
}

std::optional<TimelineSample> TimelineRecorder::observe(Duration time, const Statistics& statistics) {
  const MutexLock lock(mutex_);
  const TimelineSample sample = sample_of(time, statistics);
  const bool is_due = time >= timeline_.length() + timeline_.resolution();
  peak_scratch_ = is_due ? 0 : sample.scratch;
  if (!is_due || sample == timeline_.at(time)) return std::nullopt;
  timeline_.add(sample);
  return sample;
}

void TimelineRecorder::note_checkpoint(Duration time, const Statistics& statistics) {
  const MutexLock lock(mutex_);
  published_ = sample_of(time, statistics);
  timeline_.add(published_);
  peak_scratch_ = 0;
}

Timeline TimelineRecorder::recorded() const {
  const MutexLock lock(mutex_);
  return timeline_;
}

Timeline TimelineRecorder::up_to(Duration time, const Statistics& statistics) const {
  const MutexLock lock(mutex_);
  Timeline timeline = timeline_;
  timeline.add(sample_of(time, statistics));
  return timeline;
}

}  // namespace canny
