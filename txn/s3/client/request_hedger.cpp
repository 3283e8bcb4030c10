#include "txn/s3/client/request_hedger.hpp"

#include <algorithm>
#include <vector>

#include "txn/api/tuning.hpp"

namespace canny::s3 {

RequestHedger::Entry::Entry(RequestHedger& hedger, uint64_t size) : hedger_(hedger), size_(size) {
  const MutexLock lock(hedger_.mutex_);
  hedger_.unhedged_.insert(this);
  hedger_.budget_bytes_of_all_ += std::max(size_, tuning::hedge_min_bytes);
}

RequestHedger::Entry::~Entry() {
  const MutexLock lock(hedger_.mutex_);
  hedger_.unhedged_.erase(this);
}

TransferProgress RequestHedger::Entry::progress() const {
  const uint64_t moved = bytes_moved_;
  return {std::max(size_, moved), moved, since(start_)};
}

bool RequestHedger::Entry::should_hedge(uint64_t bytes_moved) {
  bytes_moved_ = bytes_moved;
  // A large request gets here for each buffer that it sends, and a comparison looks at all other requests.
  if (is_hedged_ || !SlowTransferPolicy::is_old_enough(since(last_comparison_))) return false;
  last_comparison_ = Clock::now();

  const MutexLock lock(hedger_.mutex_);
  if (!SlowTransferPolicy::is_within_budget(hedger_.budget_bytes_of_hedges_, hedger_.budget_bytes_of_all_))
    return false;
  std::vector<TransferProgress> running;
  running.reserve(hedger_.unhedged_.size());
  for (const Entry* entry : hedger_.unhedged_) running.push_back(entry->progress());
  const TransferProgress own = progress();
  if (!hedger_.policy_.is_worth_hedging(own, running)) return false;

  is_hedged_ = true;
  hedger_.unhedged_.erase(this);
  hedger_.budget_bytes_of_hedges_ += std::max(own.total_bytes, tuning::hedge_min_bytes);
  ++hedger_.hedges_;
  hedger_.hedged_bytes_ += own.total_bytes;
  return true;
}

void RequestHedger::Entry::note_primary_succeeded(uint64_t bytes_moved) {
  bytes_moved_ = bytes_moved;
  const MutexLock lock(hedger_.mutex_);
  hedger_.policy_.record_finished(progress());
}

void RequestHedger::Entry::note_hedge_won() {
  const MutexLock lock(hedger_.mutex_);
  ++hedger_.hedges_won_;
}

void RequestHedger::add_statistics(Statistics& statistics) const {
  const MutexLock lock(mutex_);
  statistics.hedges = hedges_;
  statistics.hedges_won = hedges_won_;
  statistics.hedged_bytes = hedged_bytes_;
}

}  // namespace canny::s3
