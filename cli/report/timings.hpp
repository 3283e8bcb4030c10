// How fast a transaction's files shipped, and which of them were slow.
#pragma once

#include <cstddef>
#include <vector>

#include "txn/api/report.hpp"

namespace canny {

// A transfer that took at least twice the median of those of about its size.
struct SlowSpot {
  size_t output = 0;  // its index
  double slowdown = 0;
  Duration lost{};  // over that median
};

struct Timings {
  size_t transfers = 0;
  Duration p50{};
  Duration p99{};
  std::vector<SlowSpot> slow;  // those that lost the most time first
};

Timings timings_of(const std::vector<Output>& outputs);

}  // namespace canny
