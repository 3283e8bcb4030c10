#include "txn/exec/stream_tuner.hpp"

#include <bit>
#include <cstddef>

namespace canny {

unsigned StreamTuner::next() {
  const auto can_double = [&](size_t level) { return level + 1 < speeds_.size() && speeds_.at(level) > 0; };
  size_t best = 0;
  while (can_double(best) && speeds_.at(best + 1) > tuning::min_stream_speedup * speeds_.at(best)) ++best;
  const unsigned streams = 1U << best;

  ++batches_;
  const unsigned position = batches_ % tuning::stream_trial_period;
  if (can_double(best) && (speeds_.at(best + 1) == 0 || position == 0)) return streams * 2;
  if (streams > 1 && position == tuning::stream_trial_period / 2) return streams / 2;
  return streams;
}

void StreamTuner::observe(unsigned streams, double bytes_per_second) {
  double& speed = speeds_.at(std::bit_width(streams) - 1);
  speed = speed == 0 ? bytes_per_second : (speed + bytes_per_second) / 2;
}

}  // namespace canny
