// Chooses how many ranges of one large file to write in parallel. Each of these parallel writers is a stream.
//
// A large file ships in batches. The tuner keeps a moving average of the speed of batches with 1, 2, 4 and 8
// streams. To find the best number, it starts at one stream, and doubles the number while that is clearly
// faster. For example, with speeds of 100, 180, 185 and 300 MB/s it chooses 2 streams, because 4 gain too
// little.
//
// If twice the best number has not been measured yet, the next batch tries it. The tuner also tries twice and
// half the best number at regular intervals, so that it notices when the target's speed changes.
#pragma once

#include <array>

#include "txn/api/tuning.hpp"

namespace canny {

// This class is not thread-safe, so the caller must lock.
class StreamTuner {
 public:
  // Returns the number of streams for the next batch.
  [[nodiscard]] unsigned next();
  // Records the speed of a batch. `streams` must be a number that next() has returned.
  void observe(unsigned streams, double bytes_per_second);

 private:
  // The element at index `level` is the speed with 2^level streams. It is 0 until that number has been
  // measured.
  std::array<double, tuning::stream_count_levels> speeds_{};
  unsigned batches_ = 0;
};

}  // namespace canny
