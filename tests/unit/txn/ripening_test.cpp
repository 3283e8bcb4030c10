// When a job's entries go on to ship, on a clock of the test's own.
#include "txn/ship/ripening.hpp"

#include <catch2/catch.hpp>

namespace canny {
namespace {

using namespace std::chrono_literals;
using Ids = std::vector<NodeId>;

// A job that makes entries at a steady rate, ten to a directory.
class SteadyJob {
 public:
  explicit SteadyJob(Ripening::Processors processors) : ripening(processors) {}

  void run(Duration time, int entries_a_second) {
    constexpr int ticks_a_second = 50;
    for (const Clock::time_point end = now_ + time; now_ < end;) {
      now_ += Duration(1s) / ticks_a_second;
      for (int i = 0; i < entries_a_second / ticks_a_second; ++i, ++made_)
        REQUIRE(ripening.add(made_, made_ / 10, now_).empty());
      shipped += ripening.take_ripe(now_).size();
    }
  }

  Ripening ripening;
  size_t shipped = 0;

 private:
  Clock::time_point now_;
  NodeId made_ = 0;
};

TEST_CASE("entries wait a tenth of a second, and go oldest first") {
  Ripening ripening(GENERATE(Ripening::Processors::few, Ripening::Processors::plenty));
  const Clock::time_point start;
  for (const NodeId id : {1, 2, 3}) REQUIRE(ripening.add(id, 10 + id % 2, start + id * 10ms).empty());
  CHECK(ripening.take_ripe(start + 100ms).empty());
  CHECK(ripening.take_ripe(start + 120ms) == Ids{1, 2});
  CHECK(ripening.take_all() == Ids{3});
  CHECK(ripening.empty());
}

TEST_CASE("shipping keeps up with a slow job, and with any job where processors are plenty") {
  const auto [processors, rate] =
      GENERATE(std::pair(Ripening::Processors::few, 500), std::pair(Ripening::Processors::plenty, 5000));
  SteadyJob job(processors);
  job.run(1s, rate);
  CHECK(job.ripening.size() == static_cast<size_t>(rate / 10));
}

TEST_CASE("on few processors a burst ships at a trickle, two seconds behind at most, until the job pauses") {
  SteadyJob job(Ripening::Processors::few);
  job.run(1s, 5000);
  CHECK(job.shipped == 900);
  job.run(9s, 5000);
  CHECK(job.ripening.size() == 2 * 5000);
  job.run(100ms, 0);
  CHECK(job.ripening.empty());
}

TEST_CASE("of a crowded directory only the youngest entries wait") {
  Ripening ripening(Ripening::Processors::few);
  REQUIRE(ripening.add(1000, 8, {}).empty());
  for (NodeId id = 0; id < 100; ++id) CHECK(ripening.add(id, 7, {}) == (id < 64 ? Ids{} : Ids{id - 64}));
  CHECK(ripening.size() == 65);
}

TEST_CASE("a directory that something waits for is taken early") {
  Ripening ripening(Ripening::Processors::few);
  for (const NodeId id : {1, 2, 3}) REQUIRE(ripening.add(id, 7, {}).empty());
  CHECK(ripening.take_up_to(2, 8).empty());
  CHECK(ripening.take_up_to(4, 7).empty());
  CHECK(ripening.take_up_to(2, 7) == Ids{1, 2});
  CHECK(ripening.take_all() == Ids{3});
}

}  // namespace
}  // namespace canny
