#include "cli/report/timings.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <map>

namespace canny {
namespace {

constexpr size_t min_peers = 4;
constexpr double slow_factor = 2;

// Below this size, the time of a transfer depends on round trips and not on bytes.
constexpr uint64_t small_file = 64 * kib;

uint64_t size_class(const Output& output) { return std::bit_width(output.size / small_file); }

// Files in one size class differ in size by up to a factor of two, so they are compared by their time per
// byte.
double time_per_byte(const Output& output) {
  return static_cast<double>(output.transfer_time.count()) /
         static_cast<double>(std::max(output.size, small_file));
}

// Uses the nearest-rank method.
template <class Value>
Value percentile(std::vector<Value>& values, size_t percent) {
  const auto rank = values.begin() + static_cast<ptrdiff_t>((values.size() * percent + 99) / 100 - 1);
  std::ranges::nth_element(values, rank);
  return *rank;
}

void add_slow_transfers(const std::vector<Output>& outputs, const std::vector<size_t>& peers,
                        TransferTimings& timings) {
  std::vector<double> times_per_byte(peers.size());
  std::ranges::transform(peers, times_per_byte.begin(),
                         [&](size_t index) { return time_per_byte(outputs[index]); });
  const double median = percentile(times_per_byte, 50);
  for (const size_t index : peers) {
    const double slowdown = time_per_byte(outputs[index]) / median;
    if (slowdown < slow_factor) continue;
    const auto time_lost =
        std::chrono::duration_cast<Duration>(outputs[index].transfer_time * (1 - 1 / slowdown));
    timings.slow.push_back({index, slowdown, time_lost});
  }
}

}  // namespace

TransferTimings timings_of(const std::vector<Output>& outputs) {
  std::vector<Duration> times;
  std::map<uint64_t, std::vector<size_t>> classes;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Output& output = outputs[index];
    if (output.type != S_IFREG || output.transfer_time <= Duration{}) continue;
    times.push_back(output.transfer_time);
    classes[size_class(output)].push_back(index);
  }
  if (times.empty()) return {};

  TransferTimings timings{times.size(), percentile(times, 50), percentile(times, 99)};
  for (const auto& [size, peers] : classes) {
    if (peers.size() >= min_peers) add_slow_transfers(outputs, peers, timings);
  }
  std::ranges::stable_sort(timings.slow, std::greater{}, &SlowTransfer::time_lost);
  return timings;
}

}  // namespace canny
