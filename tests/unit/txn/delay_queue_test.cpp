// Tests when a job's entries leave the delay queue. The tests supply the time themselves.
#include "txn/ship/delay_queue.hpp"
#include "tests/unit/catch.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;
using Ids = std::vector<InodeId>;

// A job that makes entries at a steady rate, ten to a directory.
class SteadyJob {
 public:
  explicit SteadyJob(DelayQueue::Throttle throttle) : delay_queue(throttle) {}

  void run(Duration time, int entries_a_second) {
    constexpr int ticks_a_second = 50;
    for (const Clock::time_point end = now_ + time; now_ < end;) {
      now_ += Duration(1s) / ticks_a_second;
      for (int i = 0; i < entries_a_second / ticks_a_second; ++i, ++made_)
        REQUIRE(delay_queue.add(made_, made_ / 10, now_).empty());
      shipped += delay_queue.take_due(now_).size();
    }
  }

  DelayQueue delay_queue;
  size_t shipped = 0;

 private:
  Clock::time_point now_;
  InodeId made_ = 0;
};

TEST_CASE("entries wait a tenth of a second, and go oldest first") {
  DelayQueue delay_queue(GENERATE(DelayQueue::Throttle::during_bursts, DelayQueue::Throttle::never));
  const Clock::time_point start;
  for (const InodeId id : {1, 2, 3}) REQUIRE(delay_queue.add(id, 10 + id % 2, start + id * 10ms).empty());
  CHECK(delay_queue.take_due(start + 100ms).empty());
  CHECK(delay_queue.take_due(start + 120ms) == Ids{1, 2});
  CHECK(delay_queue.take_all() == Ids{3});
  CHECK(delay_queue.empty());
}

TEST_CASE("shipping keeps up with a slow job, and with any job if it is not throttled") {
  const auto [throttle, rate] = GENERATE(std::pair(DelayQueue::Throttle::during_bursts, 500),
                                         std::pair(DelayQueue::Throttle::never, 5000));
  SteadyJob job(throttle);
  job.run(1s, rate);
  CHECK(job.delay_queue.size() == static_cast<size_t>(rate / 10));
}

TEST_CASE("a throttled burst ships at a limited rate, two seconds behind at most, until the job pauses") {
  SteadyJob job(DelayQueue::Throttle::during_bursts);
  job.run(1s, 5000);
  CHECK(job.shipped == 900);
  job.run(9s, 5000);
  CHECK(job.delay_queue.size() == 2 * 5000);
  job.run(100ms, 0);
  CHECK(job.delay_queue.empty());
}

TEST_CASE("in a full directory only the newest entries wait") {
  DelayQueue delay_queue(DelayQueue::Throttle::during_bursts);
  REQUIRE(delay_queue.add(1000, 8, {}).empty());
  for (InodeId id = 0; id < 100; ++id) CHECK(delay_queue.add(id, 7, {}) == (id < 64 ? Ids{} : Ids{id - 64}));
  CHECK(delay_queue.size() == 65);
}

TEST_CASE("a directory that something waits for is taken early") {
  DelayQueue delay_queue(DelayQueue::Throttle::during_bursts);
  for (const InodeId id : {1, 2, 3}) REQUIRE(delay_queue.add(id, 7, {}).empty());
  CHECK(delay_queue.take_up_to(2, 8).empty());
  CHECK(delay_queue.take_up_to(4, 7).empty());
  CHECK(delay_queue.take_up_to(2, 7) == Ids{1, 2});
  CHECK(delay_queue.take_all() == Ids{3});
}

}  // namespace
}  // namespace canny
