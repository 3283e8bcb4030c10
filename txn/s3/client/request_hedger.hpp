// Compares the requests in flight with each other and with earlier ones, and says which to send a second
// time.
#pragma once

#include <atomic>
#include <set>

#include "txn/api/report.hpp"
#include "txn/base/mutex.hpp"
#include "txn/exec/slow_transfer_policy.hpp"

namespace canny::s3 {

// Any thread may use it.
class RequestHedger : Immovable {
 public:
  // Stands for one request in flight, until the end of the scope. Only the request's own thread uses it.
  class Entry : Immovable {
   public:
    // `size` is the number of bytes that the request will move, as far as that is known.
    Entry(RequestHedger& hedger, uint64_t size);
    ~Entry();

    // Returns true at most once. The caller must then start the hedge.
    [[nodiscard]] bool should_hedge(uint64_t bytes_moved);
    void note_primary_succeeded(uint64_t bytes_moved);
    void note_hedge_won();

   private:
    [[nodiscard]] TransferProgress progress() const;

    RequestHedger& hedger_;
    const uint64_t size_;
    const Clock::time_point start_ = Clock::now();
    Clock::time_point last_comparison_ = start_;
    std::atomic<uint64_t> bytes_moved_ = 0;
    bool is_hedged_ = false;
  };

  // Fills in the counters of hedges.
  void add_statistics(Statistics& statistics) const;

 private:
  mutable Mutex mutex_;
  SlowTransferPolicy policy_ GUARDED_BY(mutex_);
  std::set<const Entry*> unhedged_ GUARDED_BY(mutex_);
  // For the budget, a small request counts as tuning::hedge_min_bytes.
  uint64_t budget_bytes_of_all_ GUARDED_BY(mutex_) = 0;
  uint64_t budget_bytes_of_hedges_ GUARDED_BY(mutex_) = 0;
  uint64_t hedges_ GUARDED_BY(mutex_) = 0;
  uint64_t hedges_won_ GUARDED_BY(mutex_) = 0;
  uint64_t hedged_bytes_ GUARDED_BY(mutex_) = 0;
};

}  // namespace canny::s3
