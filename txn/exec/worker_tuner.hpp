// Searches for the number of workers that suits the target, by trying other numbers on the real transfers.
//
// As parallelism grows, throughput first rises, then stays level, and then falls. See Hou et al.,
// "Understanding I/O Performance Behaviors of Cloud Storage from a Client's Perspective" (ACM ToS 2017). The
// tuner looks for the point where the rise ends, by hill climbing:
//
// 1. It measures the throughput of a sample of calls with the best number so far. This is the baseline.
// 2. It multiplies or divides the number by a step, and measures another sample. This is a trial.
// 3. A trial with more workers wins if the throughput is clearly higher. A trial with fewer workers wins if
//    the throughput is almost the same. Noise in the measurements makes both conditions stricter.
// 4. After a win, the trial becomes the baseline, and the next trial goes in the same direction. After a
//    loss, the tuner returns to the best number, reverses the direction and makes the step smaller.
//
// After several losses in a row, the tuner pauses between trials. If workers were idle during most of a
// baseline, the writer and not the target limited the throughput, so the tuner discards the sample and
// restarts the search.
#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "txn/api/tuning.hpp"
#include "txn/base/basics.hpp"

namespace canny {

// Calls of one kind have about the same cost for each unit. The unit is a byte for the kinds named "large",
// and a call for all other kinds. The last two are reads from the source of a copy, and not calls to the
// target.
enum class CallKind {
  create,
  open,
  sync,
  name_change,
  attribute,
  list,
  small_read,
  large_data,
  small_source_read,
  large_source_read
};

// The tuner has no thread and reads no clock. It is not thread-safe, so the caller must lock.
class WorkerTuner {
 public:
  WorkerTuner(unsigned initial_workers, unsigned max_workers)
      : max_workers_(max_workers), best_(initial_workers), limit_(initial_workers) {}

  // Records a call that ended at the time `now`. `is_saturated` says whether more workers would have had work
  // to do. This function may change limit() and best().
  void observe(CallKind kind, double units, Duration latency, Clock::time_point now, bool is_saturated);

  // Returns the number of workers that should run at present. It differs from best() during a trial.
  [[nodiscard]] unsigned limit() const { return limit_; }
  // Returns the best number of workers that has been found so far.
  [[nodiscard]] unsigned best() const { return best_; }

 private:
  static constexpr size_t kind_count = static_cast<size_t>(CallKind::large_source_read) + 1;

  struct Sample {
    // These arrays hold the total units and the total latency for each CallKind.
    std::array<double, kind_count> units{};
    std::array<double, kind_count> seconds{};
    double busy_seconds = 0;  // This is the time during which a call was in flight.
    unsigned calls = 0;
    unsigned saturated_calls = 0;
  };

  struct Search {
    std::optional<Sample> baseline;
    double step = tuning::max_worker_step;
    bool is_increasing = true;
    bool is_ramping_up = true;  // This is true until a trial loses or the search reaches a bound.
    unsigned consecutive_wins = 0;
    unsigned consecutive_losses = 0;
    unsigned samples_until_trial = 0;
  };

  // Returns the throughput of `after` divided by the throughput of `before`.
  [[nodiscard]] static double gain(const Sample& before, const Sample& after);
  [[nodiscard]] bool is_trial() const { return limit_ != best_; }
  [[nodiscard]] bool has_size(const Sample& sample, const tuning::WorkerSampleSize& size) const;
  [[nodiscard]] bool is_complete(const Sample& sample) const;
  [[nodiscard]] double gain_to_win() const;
  void finish_baseline(const Sample& sample);
  void finish_trial(const Sample& sample);
  void begin_trial();
  void set_limit(unsigned limit);

  const unsigned max_workers_;
  unsigned best_;
  unsigned limit_;
  // This is a moving average of how much two consecutive baselines differ, as the logarithm of their ratio.
  double noise_ = 0;
  Search search_;

  // The tuner ignores calls that began under the previous limit. It also ignores the very first call, for
  // which `last_call_ended_` has no value yet.
  unsigned calls_to_skip_ = 1;
  Clock::time_point last_call_ended_;
  Sample sample_;
};

}  // namespace canny
