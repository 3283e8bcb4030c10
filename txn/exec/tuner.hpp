// Finds the number of workers that the target rewards, by trying others on the real transfers.
//
// After Hou et al., "Understanding I/O Performance Behaviors of Cloud Storage from a Client's Perspective"
// (ACM ToS 2017): with more parallelism, throughput rises, flattens and then falls. So more workers must earn
// their place, and fewer need only keep up.
#pragma once

#include <array>
#include <optional>

#include "txn/base/basics.hpp"

namespace canny {

// Calls of one kind cost about the same, by the call or by the byte.
enum class CallKind { create, open, sync, name, attribute, list, small_read, large_data };

// It has no clock or thread of its own. The caller locks.
class WorkerTuner {
 public:
  WorkerTuner(unsigned start, unsigned most) : most_(most), best_(start), limit_(start) {}

  // Notes a call that has just ended. `is_saturated` says that more workers would have had work.
  void observe(CallKind kind, double units, Duration took, Clock::time_point now, bool is_saturated);

  // What to run with now, which may be a trial.
  [[nodiscard]] unsigned limit() const { return limit_; }
  [[nodiscard]] unsigned best() const { return best_; }

 private:
  static constexpr size_t kinds = 8;

  struct Sample {
    std::array<double, kinds> units{};
    std::array<double, kinds> seconds{};
    double elapsed = 0;
    unsigned calls = 0;
    unsigned saturated_calls = 0;
  };

  struct Search {
    std::optional<Sample> baseline;  // with the best number of workers
    double step = 2;
    bool goes_up = true;
    bool is_first_climb = true;
    unsigned wins = 0;  // in a row
    unsigned losses = 0;
    unsigned rests_left = 0;
  };

  [[nodiscard]] static double gain(const Sample& before, const Sample& after);
  [[nodiscard]] bool is_complete(const Sample& sample) const;
  [[nodiscard]] double gain_to_win() const;
  void renew_baseline(const Sample& sample);
  void conclude(const Sample& sample);
  void begin_trial();
  void run_with(unsigned limit);

  const unsigned most_;
  unsigned best_;
  unsigned limit_;
  double noise_ = 0;  // how far two samples with the same workers lie apart, as a logarithm
  Search search_;

  unsigned calls_to_skip_ = 1;  // they began under the previous limit, or with no call before them
  Clock::time_point last_call_ended_;
  Sample sample_;
};

// The same search, for how many ranges of one large file to write at once. The caller locks.
class StreamTuner {
 public:
  [[nodiscard]] unsigned next();
  void observe(unsigned streams, double bytes_per_second);

 private:
  std::array<double, 4> speeds_{};  // with 1, 2, 4 and 8; 0 until tried
  unsigned asked_ = 0;
};

}  // namespace canny
