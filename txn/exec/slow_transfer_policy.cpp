#include "txn/exec/slow_transfer_policy.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "txn/api/tuning.hpp"

namespace canny {
namespace {

double age_in_seconds(const TransferProgress& transfer) {
  return std::chrono::duration<double>(transfer.age).count();
}

double size_of(const TransferProgress& transfer) {
  return static_cast<double>(std::max(transfer.total_bytes, tuning::hedge_min_bytes));
}

size_t size_class_of(const TransferProgress& transfer) {
  return std::bit_width(std::max(transfer.total_bytes, tuning::hedge_min_bytes)) / 2;
}

// Extrapolates the whole duration from the progress so far. It assumes that the current request is about to
// end.
double expected_seconds(const TransferProgress& transfer) {
  const auto sent = static_cast<double>(transfer.bytes_sent + tuning::hedge_min_bytes);
  return age_in_seconds(transfer) * std::max(1.0, size_of(transfer) / sent);
}

}  // namespace

void SlowTransferPolicy::record_finished(const TransferProgress& transfer) {
  std::deque<SecondsPerByte>& recent = recent_costs_[size_class_of(transfer)];
  recent.push_back(age_in_seconds(transfer) / size_of(transfer));
  if (recent.size() > tuning::hedge_max_samples) recent.pop_front();
}

// Running transfers count too, so that no transfer stands out when the whole target becomes slow.
std::optional<SlowTransferPolicy::SecondsPerByte> SlowTransferPolicy::median_cost(
    SizeClass size_class, std::span<const TransferProgress> running) const {
  const auto recent = recent_costs_.find(size_class);
  if (recent == recent_costs_.end()) return std::nullopt;
  std::vector<SecondsPerByte> costs(recent->second.begin(), recent->second.end());
  for (const TransferProgress& transfer : running) {
    if (size_class_of(transfer) == size_class)
      costs.push_back(expected_seconds(transfer) / size_of(transfer));
  }
  if (costs.size() < tuning::hedge_min_samples) return std::nullopt;
  const auto middle = costs.begin() + static_cast<ptrdiff_t>(costs.size() / 2);
  std::nth_element(costs.begin(), middle, costs.end());
  return *middle;
}

bool SlowTransferPolicy::is_old_enough(Duration age) { return age >= tuning::hedge_min_age; }

bool SlowTransferPolicy::is_worth_hedging(const TransferProgress& transfer,
                                          std::span<const TransferProgress> running, HedgeCost cost) const {
  if (!is_old_enough(transfer.age)) return false;
  const std::optional<SecondsPerByte> usual_cost = median_cost(size_class_of(transfer), running);
  if (!usual_cost) return false;

  const double expected = expected_seconds(transfer);
  const double seconds_left = std::max(expected - age_in_seconds(transfer), age_in_seconds(transfer));
  const double copy_bytes = std::max(size_of(transfer), static_cast<double>(cost.copy_bytes));
  const double seconds_for_copy =
      *usual_cost * copy_bytes + expected * static_cast<double>(cost.read_back_bytes) / size_of(transfer);
  return seconds_left >= tuning::hedge_slowdown * seconds_for_copy &&
         seconds_left - seconds_for_copy >= tuning::hedge_min_gain_seconds;
}

bool SlowTransferPolicy::is_within_budget(uint64_t hedged_bytes, uint64_t all_bytes) {
  return hedged_bytes <= all_bytes / tuning::hedge_budget_divisor;
}

}  // namespace canny
