// Computes how fast a transaction's files shipped, and which of them were slow.
#pragma once

#include <cstddef>
#include <vector>

#include "txn/api/report.hpp"

namespace canny {

// Describes a transfer that took at least twice as long as the median of the transfers of similar size.
struct SlowTransfer {
  size_t output = 0;  // This is an index into the list of outputs.
  double slowdown = 0;
  Duration time_lost{};  // This is the time beyond that median.
};

struct TransferTimings {
  size_t transfers = 0;
  Duration p50{};
  Duration p99{};
  std::vector<SlowTransfer> slow;  // The transfer that lost the most time comes first.
};

TransferTimings timings_of(const std::vector<Output>& outputs);

}  // namespace canny
