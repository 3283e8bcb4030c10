#include "txn/api/timeline.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace canny {

void Timeline::add(const TimelineSample& sample) {
  if (sample.time < length()) return;
  if (samples_.size() >= max_samples) merge_neighbours();
  samples_.push_back(sample);
}

// Keeps the last sample of each period. Equal periods give a job's first hour as much room as its last.
void Timeline::merge_neighbours() {
  const Duration period = resolution();
  for (TimelineSample sample : std::exchange(samples_, {})) {
    if (!samples_.empty() && samples_.back().time / period == sample.time / period) {
      sample.scratch = std::max(sample.scratch, samples_.back().scratch);
      samples_.pop_back();
    }
    samples_.push_back(sample);
  }
}

TimelineSample Timeline::at(Duration time) const {
  const auto later = std::ranges::upper_bound(samples_, time, {}, &TimelineSample::time);
  TimelineSample sample = later == samples_.begin() ? TimelineSample() : *(later - 1);
  sample.time = time;
  return sample;
}

void Timeline::add_branch(const Timeline& branch) {
  std::set<Duration> times;
  for (const TimelineSample& sample : samples_) times.insert(sample.time);
  for (const TimelineSample& sample : branch.samples_) times.insert(sample.time);
  Timeline sum;
  for (const Duration time : times) {
    const TimelineSample one = at(time);
    const TimelineSample other = branch.at(time);
    sum.add({time, one.written + other.written, one.shipped + other.shipped, one.scratch + other.scratch,
             one.waited + other.waited});
  }
  *this = std::move(sum);
}

}  // namespace canny
