// The history of a transaction's counters over its whole life, in a bounded number of samples.
#pragma once

#include <cstdint>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// The values hold until the next sample. They include what checkpoints have published.
struct TimelineSample {
  Duration time{};  // This counts from the beginning of the transaction.
  uint64_t written = 0;
  uint64_t shipped = 0;
  uint64_t scratch = 0;  // This is the highest use that was seen since the previous sample.
  Duration waited{};     // This is how long writers have waited for scratch space so far.

  bool operator==(const TimelineSample&) const = default;
};

class Timeline {
 public:
  // This is enough for each column of a wide terminal, and takes a few kilobytes.
  static constexpr size_t max_samples = 256;

  // Ignores a sample that is older than the last one. If the timeline is full, it merges neighbours first.
  void add(const TimelineSample& sample);
  // Adds the values of one more target of the same transaction.
  void add_branch(const Timeline& branch);

  [[nodiscard]] const std::vector<TimelineSample>& samples() const { return samples_; }
  // Returns the values at this time. They are zero before the first sample.
  [[nodiscard]] TimelineSample at(Duration time) const;
  // Returns the time of the last sample.
  [[nodiscard]] Duration length() const { return samples_.empty() ? Duration{} : samples_.back().time; }
  // Returns the distance between samples that a timeline of this length keeps.
  [[nodiscard]] Duration resolution() const { return length() / (max_samples / 2) + Duration(1); }

 private:
  void merge_neighbours();

  std::vector<TimelineSample> samples_;
};

}  // namespace canny
