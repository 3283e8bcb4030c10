#include "txn/ship/drain_estimator.hpp"

#include <algorithm>
#include <cmath>

#include "txn/api/tuning.hpp"

namespace canny {
namespace {

using Seconds = std::chrono::duration<double>;

}  // namespace

void DrainEstimator::record(const Totals& totals) {
  const Seconds elapsed = totals.busy_time - last_.busy_time;
  const double weight = std::exp(-elapsed / tuning::drain_speed_window);
  seconds_ = seconds_ * weight + elapsed.count();
  bytes_ = bytes_ * weight + static_cast<double>(totals.bytes - last_.bytes);
  entries_ = entries_ * weight + static_cast<double>(totals.entries - last_.entries);
  if (totals.bytes != last_.bytes || totals.entries != last_.entries) last_progress_ = totals.busy_time;
  last_ = totals;
}

// The bytes and the entries each give an estimate, and the larger one counts.
Duration DrainEstimator::time_for(uint64_t bytes, uint64_t entries) const {
  const double windows =
      std::max(static_cast<double>(bytes) / (bytes_ + tuning::assumed_shipped_bytes),
               static_cast<double>(entries) / (entries_ + tuning::assumed_shipped_entries));
  return std::chrono::duration_cast<Duration>(windows * (Seconds(seconds_) + tuning::assumed_shipping_time));
}

}  // namespace canny
