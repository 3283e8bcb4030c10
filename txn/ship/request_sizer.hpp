// Adjusts the size of a transfer's write requests to the speed of the target.
#pragma once

#include <atomic>
#include <cstdint>

#include "txn/api/target_options.hpp"

namespace canny {

// Any thread may call these functions.
class RequestSizer {
 public:
  explicit RequestSizer(const TargetOptions& target);

  // Returns true if the target keeps each request as a chunk, which is of little use if it is too small.
  [[nodiscard]] bool makes_chunks() const { return makes_chunks_; }
  // Returns into how many streams a batch may be split. The result is a power of two.
  [[nodiscard]] unsigned max_streams(uint64_t batch_bytes) const;
  // Returns the size of the next request of a stream that has this many bytes left.
  [[nodiscard]] uint64_t next(uint64_t bytes_left) const;

  // Reports how long a request took.
  void observe(Duration took);

 private:
  const bool makes_chunks_;
  const uint64_t min_size_;
  const uint64_t max_size_;
  const Duration wanted_time_;
  std::atomic<uint64_t> size_;
};

}  // namespace canny
