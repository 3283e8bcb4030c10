#include "txn/exec/worker_tuner.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace canny {
namespace {

double seconds_of(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

void WorkerTuner::observe(CallKind kind, double units, Duration latency, Clock::time_point now,
                          bool is_saturated) {
  // While no call is in flight, canny is waiting for the writer. That time must not count against the target.
  const Clock::duration busy = std::min<Clock::duration>(now - last_call_ended_, latency);
  last_call_ended_ = now;
  // The sizes of samples count only calls to the target, so that they cover as many files in a copy as in a
  // job.
  const bool is_counted = kind != CallKind::small_source_read && kind != CallKind::large_source_read;
  if (calls_to_skip_ > 0) {
    if (is_counted) --calls_to_skip_;
    return;
  }
  sample_.units.at(static_cast<size_t>(kind)) += units;
  sample_.seconds.at(static_cast<size_t>(kind)) += seconds_of(latency);
  sample_.busy_seconds += seconds_of(busy);
  if (!is_counted) return;
  ++sample_.calls;
  if (is_saturated) ++sample_.saturated_calls;
  if (!is_complete(sample_)) return;

  if (is_trial()) {
    finish_trial(sample_);
  } else if (2 * sample_.saturated_calls >= sample_.calls) {
    finish_baseline(sample_);
  } else {
    // Workers were idle, so the sample measures the writer and says nothing about the target. Recent trials
    // may have lost for the same reason, so the next backlog gets a new search.
    search_ = {};
  }
  sample_ = {};
}

bool WorkerTuner::has_size(const Sample& sample, const tuning::WorkerSampleSize& size) const {
  return sample.calls >= std::max(size.calls_per_worker * limit_, size.min_calls) &&
         sample.busy_seconds > size.seconds;
}

bool WorkerTuner::is_complete(const Sample& sample) const {
  const bool overloads_target = search_.baseline && limit_ > best_ &&
                                has_size(sample, tuning::overload_worker_sample) &&
                                gain(*search_.baseline, sample) < tuning::overload_throughput_ratio;
  return overloads_target ||
         has_size(sample,
                  search_.is_ramping_up ? tuning::ramp_up_worker_sample : tuning::normal_worker_sample) ||
         has_size(sample, tuning::slow_worker_sample);
}

// The two samples may have different mixes of calls. So the units of each kind are weighted by the average
// time that one such unit took in both samples together.
double WorkerTuner::gain(const Sample& before, const Sample& after) {
  double work_before = 0;
  double work_after = 0;
  for (size_t kind = 0; kind < kind_count; ++kind) {
    const double units = before.units.at(kind) + after.units.at(kind);
    const double weight = units > 0 ? (before.seconds.at(kind) + after.seconds.at(kind)) / units : 0;
    work_before += weight * before.units.at(kind);
    work_after += weight * after.units.at(kind);
  }
  if (work_before <= 0 || after.busy_seconds <= 0) return 1;
  return (work_after / after.busy_seconds) / (work_before / before.busy_seconds);
}

// The required gain grows with the noise. Otherwise the search would follow random differences on a busy
// node.
double WorkerTuner::gain_to_win() const {
  const double ratio = static_cast<double>(limit_) / best_;
  if (ratio > 1) return std::pow(ratio, tuning::more_workers_gain_exponent) * std::exp(noise_ / 2);
  return std::pow(ratio, tuning::fewer_workers_gain_exponent) * std::exp(noise_);
}

void WorkerTuner::finish_baseline(const Sample& sample) {
  if (search_.baseline) {
    const double difference = std::abs(std::log(gain(*search_.baseline, sample)));
    noise_ = (noise_ + std::min(difference, tuning::max_worker_sample_noise)) / 2;
  }
  search_.baseline = sample;
  if (search_.samples_until_trial > 0) {
    --search_.samples_until_trial;
  } else {
    begin_trial();
  }
}

void WorkerTuner::finish_trial(const Sample& sample) {
  if (search_.baseline && gain(*search_.baseline, sample) >= gain_to_win()) {
    best_ = limit_;
    search_.baseline = sample;
    search_.consecutive_losses = 0;
    ++search_.consecutive_wins;
    if (search_.consecutive_wins >= tuning::worker_wins_before_larger_step)
      search_.step = std::min(search_.step * search_.step, tuning::max_worker_step);
    begin_trial();
    return;
  }

  search_.consecutive_wins = 0;
  ++search_.consecutive_losses;
  search_.is_ramping_up = false;
  search_.is_increasing = !search_.is_increasing;
  // A trial with a worse number of workers costs throughput, so trials become rarer while none finds a better
  // number.
  const unsigned losses = search_.consecutive_losses;
  if (losses >= tuning::worker_losses_before_pause)
    search_.samples_until_trial = std::min(2 * losses * losses, tuning::max_worker_pause_samples);
  search_.step = std::max(std::sqrt(search_.step), tuning::min_worker_step);
  set_limit(best_);
}

void WorkerTuner::begin_trial() {
  const unsigned bound = search_.is_increasing ? max_workers_ : 1;
  if (best_ == bound) {
    search_.is_increasing = !search_.is_increasing;
    search_.is_ramping_up = false;
    search_.step = tuning::min_worker_step;
    search_.samples_until_trial = tuning::worker_pause_samples_at_bound;
    return;
  }
  const double step = std::max(search_.step, std::exp(tuning::min_worker_step_in_noise * noise_));
  // The trial must differ by at least one worker, even if the scaled number rounds to `best_`.
  const unsigned workers = search_.is_increasing
                               ? std::max(static_cast<unsigned>(std::lround(best_ * step)), best_ + 1)
                               : std::min(static_cast<unsigned>(std::lround(best_ / step)), best_ - 1);
  set_limit(std::clamp(workers, 1U, max_workers_));
}

void WorkerTuner::set_limit(unsigned limit) {
  // Additional workers start at once. A lower limit takes longer to apply, because each surplus worker first
  // finishes its file.
  calls_to_skip_ = limit > limit_ ? limit : tuning::skipped_calls_per_worker_after_decrease * limit_;
  limit_ = limit;
}

}  // namespace canny
