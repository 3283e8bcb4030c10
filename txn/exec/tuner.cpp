#include "txn/exec/tuner.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace canny {
namespace {

constexpr double largest_step = 2;
constexpr double smallest_step = 1.15;
// A greater difference is a change of load.
constexpr double most_noise = 0.2;
constexpr unsigned longest_rest = 32;
// Throughput must grow as this power of the workers for more to be kept, and may fall as this one for fewer.
// Past that, each call only takes longer, and the fullest directory makes its calls one after another.
constexpr double worth_more = 0.4;
constexpr double worth_fewer = 0.15;

double seconds_of(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

void WorkerTuner::observe(CallKind kind, double units, Duration took, Clock::time_point now,
                          bool is_saturated) {
  // Time with no call in flight is the writer's, not the target's.
  const Clock::duration busy = std::min<Clock::duration>(now - std::exchange(last_call_ended_, now), took);
  if (calls_to_skip_ > 0) return void(--calls_to_skip_);
  sample_.units.at(static_cast<size_t>(kind)) += units;
  sample_.seconds.at(static_cast<size_t>(kind)) += seconds_of(took);
  sample_.elapsed += seconds_of(busy);
  ++sample_.calls;
  sample_.saturated_calls += is_saturated ? 1 : 0;
  if (!is_complete(sample_)) return;
  const Sample sample = std::exchange(sample_, {});
  if (2 * sample.saturated_calls >= sample.calls || limit_ != best_) return conclude(sample);
  // With workers to spare, the throughput is the writer's and says nothing of the target. Recent trials may
  // have lost for that reason alone, so the next backlog gets a new search.
  search_ = {};
}

bool WorkerTuner::is_complete(const Sample& sample) const {
  const bool has_collapsed = search_.baseline && limit_ > best_ && sample.calls >= 2 * limit_ &&
                             sample.elapsed > 0.02 && gain(*search_.baseline, sample) < 0.7;
  const unsigned enough = search_.is_first_climb ? std::max(4 * limit_, 48U) : std::max(8 * limit_, 128U);
  return has_collapsed ||
         (sample.calls >= enough && sample.elapsed > (search_.is_first_climb ? 0.025 : 0.06)) ||
         (sample.calls >= 2 * limit_ && sample.elapsed > 1);
}

// The mix of calls changes, so each kind counts for the time that it takes, averaged over both samples.
double WorkerTuner::gain(const Sample& before, const Sample& after) {
  double work_before = 0;
  double work_after = 0;
  for (size_t kind = 0; kind < kinds; ++kind) {
    const double units = before.units.at(kind) + after.units.at(kind);
    const double weight = units > 0 ? (before.seconds.at(kind) + after.seconds.at(kind)) / units : 0;
    work_before += weight * before.units.at(kind);
    work_after += weight * after.units.at(kind);
  }
  return work_before > 0 && after.elapsed > 0 ? (work_after / after.elapsed) / (work_before / before.elapsed)
                                              : 1;
}

void WorkerTuner::renew_baseline(const Sample& sample) {
  if (search_.baseline) {
    const double difference = std::abs(std::log(gain(*search_.baseline, sample)));
    noise_ = (noise_ + std::min(difference, most_noise)) / 2;
  }
  search_.baseline = sample;
}

// A trial must stand out from the noise, or on a busy node the search would wander at random.
double WorkerTuner::gain_to_win() const {
  const double ratio = static_cast<double>(limit_) / best_;
  return ratio > 1 ? std::pow(ratio, worth_more) * std::exp(noise_ / 2)
                   : std::pow(ratio, worth_fewer) * std::exp(noise_);
}

void WorkerTuner::conclude(const Sample& sample) {
  if (limit_ == best_) {
    renew_baseline(sample);
    if (search_.rests_left > 0) return void(--search_.rests_left);
    return begin_trial();
  }
  if (search_.baseline && gain(*search_.baseline, sample) >= gain_to_win()) {
    best_ = limit_;
    search_.baseline = sample;
    search_.losses = 0;
    if (++search_.wins >= 2) search_.step = std::min(search_.step * search_.step, largest_step);
    return begin_trial();
  }
  search_.wins = 0;
  search_.is_first_climb = false;
  search_.goes_up = !search_.goes_up;
  // Trials cost time too, so they grow rare while none wins.
  if (++search_.losses >= 3) search_.rests_left = std::min(2 * search_.losses * search_.losses, longest_rest);
  search_.step = std::max(std::sqrt(search_.step), smallest_step);
  run_with(best_);
}

void WorkerTuner::begin_trial() {
  if (best_ == (search_.goes_up ? most_ : 1)) {
    search_.goes_up = !search_.goes_up;
    search_.is_first_climb = false;
    search_.step = smallest_step;
    search_.rests_left = longest_rest / 4;
    return;
  }
  const double step = std::max(search_.step, std::exp(3 * noise_));
  const auto scaled = static_cast<unsigned>(std::lround(search_.goes_up ? best_ * step : best_ / step));
  run_with(
      std::clamp(search_.goes_up ? std::max(scaled, best_ + 1) : std::min(scaled, best_ - 1), 1U, most_));
}

void WorkerTuner::run_with(unsigned limit) {
  // New workers start at once, but one too many first finishes its file.
  calls_to_skip_ = limit > limit_ ? limit : 3 * limit_;
  limit_ = limit;
}

unsigned StreamTuner::next() {
  constexpr double worthwhile = 1.05;
  constexpr unsigned period = 16;
  size_t level = 0;
  while (level + 1 < speeds_.size() && speeds_.at(level) > 0 &&
         speeds_.at(level + 1) > worthwhile * speeds_.at(level))
    ++level;
  const bool may_rise = level + 1 < speeds_.size() && speeds_.at(level) > 0;
  ++asked_;
  if (may_rise && (speeds_.at(level + 1) == 0 || asked_ % period == 0)) return 2U << level;
  return 1U << (level > 0 && asked_ % period == period / 2 ? level - 1 : level);
}

void StreamTuner::observe(unsigned streams, double bytes_per_second) {
  double& speed = speeds_.at(std::bit_width(streams) - 1);
  speed = speed == 0 ? bytes_per_second : (speed + bytes_per_second) / 2;
}

}  // namespace canny
