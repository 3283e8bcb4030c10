// Tests the two tuners against models of a server, with a simulated clock.
#include <algorithm>
#include <chrono>
#include <functional>

#include "tests/unit/catch.hpp"
#include "txn/exec/stream_tuner.hpp"
#include "txn/exec/worker_tuner.hpp"

namespace canny {
namespace {

// Returns the latency of one call, in round trips, when this many workers are running.
using Latency = std::function<double(double workers)>;

class Simulation {
 public:
  // Simulates the calls, and returns their throughput in calls per round trip.
  double run(const Latency& latency, int calls, bool is_saturated = true) {
    const Clock::time_point start = now_;
    for (int i = 0; i < calls; ++i) {
      const auto call_time = std::chrono::duration_cast<Duration>(round_trip * latency(tuner.limit()));
      now_ += Clock::duration(call_time) / tuner.limit();
      tuner.observe(CallKind::create, 1, call_time, now_, is_saturated);
    }
    return calls * std::chrono::duration<double>(round_trip) / (now_ - start);
  }

  void pause() { now_ += std::chrono::seconds(5); }

  WorkerTuner tuner{8, 128};

 private:
  static constexpr std::chrono::milliseconds round_trip{2};
  Clock::time_point now_;
};

// Models a server whose throughput falls when it gets more than `capacity` calls at once.
Latency collapsing_above(double capacity) {
  return [capacity](double workers) { return std::max(1.0, workers * workers / (capacity * capacity)); };
}

TEST_CASE("the tuner goes to the limit where more workers always help") {
  Simulation simulation;
  REQUIRE(simulation.run([](double) { return 1; }, 50'000) > 0.85 * 128);
}

TEST_CASE("the tuner stays near the knee of a server that slows under load") {
  const double capacity = GENERATE(3, 8, 20, 50);
  REQUIRE(Simulation().run(collapsing_above(capacity), 50'000) > 0.85 * capacity);
}

TEST_CASE("the tuner takes the fewest workers that fill the server") {
  Simulation simulation;
  simulation.run([](double workers) { return std::max(1.0, workers / 20); }, 50'000);
  REQUIRE(simulation.tuner.best() == Catch::Approx(20).margin(4));
}

TEST_CASE("the tuner follows a change of load") {
  Simulation simulation;
  simulation.run(collapsing_above(60), 20'000);
  simulation.run(collapsing_above(10), 20'000);
  REQUIRE(simulation.tuner.best() == Catch::Approx(10).margin(2));
}

TEST_CASE("the tuner adds no workers while some are idle") {
  Simulation simulation;
  simulation.run([](double) { return 1; }, 5'000, false);
  REQUIRE(simulation.tuner.limit() == 8);
}

TEST_CASE("trials that lost while the writer set the pace do not hold back the next backlog") {
  Simulation simulation;
  simulation.run([](double workers) { return workers / 8; }, 5'000);
  simulation.run([](double) { return 1; }, 500, false);
  simulation.run([](double) { return 1; }, 1'000);
  REQUIRE(simulation.tuner.best() >= 32);
}

TEST_CASE("the pauses between a job's bursts do not make more workers look better") {
  Simulation simulation;
  for (int burst = 0; burst < 20; ++burst) {
    simulation.run(collapsing_above(8), 300);
    simulation.run([](double) { return 1; }, 500 + burst, false);
    simulation.pause();
    REQUIRE(simulation.tuner.best() <= 16);
  }
}

TEST_CASE("a large file is written in as many streams as gain something") {
  const unsigned useful = GENERATE(1, 2, 4, 8);
  StreamTuner tuner;
  unsigned hits = 0;
  for (int batch = 0; batch < 100; ++batch) {
    const unsigned streams = tuner.next();
    tuner.observe(streams, std::min(streams, useful));
    hits += streams == useful ? 1 : 0;
  }
  REQUIRE(hits > 80);
}

}  // namespace
}  // namespace canny
