#include "cli/report/timeline.hpp"
#include "tests/unit/catch.hpp"

namespace canny {

TEST_CASE("the storage is the limit if the waits are a tenth of the time, and at least a second") {
  using namespace std::chrono_literals;
  const auto is_limit = [](Duration length, Duration scratch_wait, Duration final_wait) {
    TimelineReport report{.final_wait = final_wait};
    report.timeline.add({.time = length, .waited = scratch_wait});
    return report.is_limited_by_storage();
  };
  CHECK(is_limit(100s, 6s, 4s));
  CHECK_FALSE(is_limit(100s, 5s, 4s));
  CHECK_FALSE(is_limit(1s, 0s, 900ms));
}

}  // namespace canny
