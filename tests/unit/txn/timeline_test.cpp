#include "txn/api/timeline.hpp"

#include <algorithm>

#include "tests/unit/catch.hpp"
#include "txn/ship/timeline_recorder.hpp"

namespace canny {

TEST_CASE("the timeline of a week's job is small, covers all of it, and keeps a short peak") {
  constexpr uint64_t week = uint64_t{7} * 24 * 3600;
  TimelineRecorder recorder;
  Timeline from_manifest;
  size_t logged = 0;
  for (uint64_t second = 1; second <= week; second += 5) {
    const Statistics now{.bytes = second, .scratch_bytes = second == 300'001 ? 999U : 1U};
    if (const auto sample = recorder.observe(std::chrono::seconds(second), now)) {
      from_manifest.add(*sample);
      ++logged;
    }
  }
  CHECK(logged < 2000);
  CHECK(from_manifest.samples().size() <= Timeline::max_samples);
  CHECK(std::ranges::max(from_manifest.samples(), {}, &TimelineSample::scratch).scratch == 999);
  for (uint64_t second = 0; second <= week; second += 3600)
    REQUIRE(second - from_manifest.at(std::chrono::seconds(second)).written < week / 50);
}

}  // namespace canny
