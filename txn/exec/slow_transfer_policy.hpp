// Decides when a transfer is so slow that it should be hedged, which means started a second time. It serves
// both files (ship/hedger) and requests to an object store (s3/client/request_hedger).
//
// The method follows Hao et al., "The Tail at Store" (FAST 2016). A transfer is slow if it takes twice as
// long as the median of similar transfers. A slow drive tends to stay slow, so waiting does not help.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>

#include "txn/base/basics.hpp"

namespace canny {

struct TransferProgress {
  uint64_t total_bytes = 0;
  uint64_t bytes_sent = 0;
  Duration age{};
};

// Says what a second copy costs beyond the bytes of the slow transfer.
struct HedgeCost {
  uint64_t copy_bytes = 0;       // The copy writes this many bytes, if that is more than the transfer does.
  uint64_t read_back_bytes = 0;  // It must read this many of them from the slow place.
};

// The class does no locking of its own.
class SlowTransferPolicy {
 public:
  // Call this for each transfer that has sent all of its bytes.
  void record_finished(const TransferProgress& transfer);

  // No younger transfer is worth hedging. Check this first, to save the work of listing the running ones.
  [[nodiscard]] static bool is_old_enough(Duration age);
  // `running` has all transfers that are not in a race, including this one.
  [[nodiscard]] bool is_worth_hedging(const TransferProgress& transfer,
                                      std::span<const TransferProgress> running, HedgeCost cost = {}) const;
  // Returns true if another hedge may start, when earlier ones have duplicated `hedged_bytes`.
  [[nodiscard]] static bool is_within_budget(uint64_t hedged_bytes, uint64_t all_bytes);

 private:
  // Transfers are similar if their sizes are within a factor of four.
  using SizeClass = size_t;
  using SecondsPerByte = double;

  [[nodiscard]] std::optional<SecondsPerByte> median_cost(SizeClass size_class,
                                                          std::span<const TransferProgress> running) const;

  std::map<SizeClass, std::deque<SecondsPerByte>> recent_costs_;
};

}  // namespace canny
