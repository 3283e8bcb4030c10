#include "txn/ship/request_sizer.hpp"

#include <algorithm>
#include <bit>
#include <climits>

#include "txn/api/tuning.hpp"

namespace canny {

RequestSizer::RequestSizer(const TargetOptions& target)
    : makes_chunks_(target.is_object_store()),
      min_size_(makes_chunks_ ? tuning::min_chunk_size : tuning::min_write_request),
      max_size_(makes_chunks_ ? tuning::max_chunk_size : tuning::max_write_request),
      wanted_time_(makes_chunks_ ? tuning::chunk_request_time : tuning::write_request_time),
      size_(2 * min_size_) {}

// Streams are rounded up to a whole MiB, which may leave the last one up to a MiB short for each of the
// others.
unsigned RequestSizer::max_streams(uint64_t batch_bytes) const {
  if (!makes_chunks_) return std::bit_floor(UINT_MAX);
  unsigned streams = 1;
  while (batch_bytes >= 2 * (min_size_ + mib) * streams) streams *= 2;
  return streams;
}

// Chunks divide the stream evenly, so that the last one is not too small.
uint64_t RequestSizer::next(uint64_t bytes_left) const {
  const uint64_t size = size_;
  if (!makes_chunks_) return size;
  const uint64_t chunks =
      std::max<uint64_t>(std::min((bytes_left + size - 1) / size, bytes_left / min_size_), 1);
  return bytes_left / chunks;
}

void RequestSizer::observe(Duration took) {
  if (took > wanted_time_) size_ = std::max(size_ / 2, min_size_);
  if (took < wanted_time_ / 4) size_ = std::min(size_ * 2, max_size_);
}

}  // namespace canny
