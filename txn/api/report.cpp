#include "txn/api/report.hpp"

#include <algorithm>

namespace canny {

void Statistics::add_branch(const Statistics& branch) {
  for (const auto counter :
       {&Statistics::entries, &Statistics::removed, &Statistics::bytes, &Statistics::backlog_entries,
        &Statistics::backlog_bytes, &Statistics::scratch_bytes, &Statistics::peak_scratch_bytes,
        &Statistics::reclaimed_bytes, &Statistics::workers, &Statistics::hedges, &Statistics::hedges_won,
        &Statistics::hedged_bytes})
    this->*counter += branch.*counter;
  scratch_wait_time += branch.scratch_wait_time;
  // The branches ship at the same time.
  drain_estimate = std::max(drain_estimate, branch.drain_estimate);
  if (shipping_error.empty()) shipping_error = branch.shipping_error;
}

}  // namespace canny
