#include "stagers/view/sequential_reads.hpp"

#include <algorithm>

#include "txn/api/tuning.hpp"

namespace canny::view {

SequentialReads::Advice SequentialReads::note_read(Extent read) {
  constexpr uint64_t window = tuning::read_ahead_window;
  const MutexLock lock(mutex_);
  // Requests arrive slightly out of order, and none arrives for the pages that were read ahead.
  const bool is_sequential =
      read.offset + window >= run_.end() &&
      read.offset <= std::max(run_.end() + tuning::read_ahead_request, read_ahead_end_);
  if (!is_sequential) {
    run_ = {read.offset, 0};
    dropped_end_ = read.offset;
    read_ahead_end_ = 0;
  }
  run_.length = std::max(run_.end(), read.end()) - run_.offset;
  if (run_.length < tuning::min_sequential_read) return {};

  has_advised_ = true;
  Advice advice;
  const uint64_t current = run_.end() / window * window;
  if (current > dropped_end_ + window) {
    advice.drop = {dropped_end_, current - window - dropped_end_};
    dropped_end_ = advice.drop.end();
  }
  // The view does not see a read from the page cache. So the first page of each window is left out, and the
  // request for that page tells how far the job has come.
  read_ahead_end_ = std::max(read_ahead_end_, current + window);
  for (; read_ahead_end_ <= current + tuning::read_ahead_windows * window; read_ahead_end_ += window)
    advice.read_ahead.push_back({read_ahead_end_ + page_size, window - page_size});
  return advice;
}

bool SequentialReads::has_advised() {
  const MutexLock lock(mutex_);
  return has_advised_;
}

}  // namespace canny::view
