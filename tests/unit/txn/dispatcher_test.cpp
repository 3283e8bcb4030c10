// When the dispatcher submits the tasks that the shipper has ordered.
#include "txn/ship/dispatcher.hpp"

#include <atomic>
#include <future>

#include "tests/unit/catch.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

TEST_CASE("a task's orders are submitted when it blocks or ends, and not before") {
  const bool blocks = GENERATE(false, true);
  WorkerPool pool(4);
  std::atomic<int> begun = 0;
  bool was_deferred = false;
  std::promise<void> second_began;
  {
    Dispatcher dispatcher(pool, [&] {
      dispatcher.note_begun();
      if (++begun > 1) {
        second_began.set_value();
        return;
      }
      dispatcher.order_up_to(1);
      dispatcher.order_up_to(1);
      const std::future<void> second = second_began.get_future();
      was_deferred = second.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout;
      if (!blocks) return;
      before_blocking();
      second.wait();
    });
    dispatcher.order_up_to(1);
  }
  CHECK(was_deferred);
  CHECK(begun == 2);
}

}  // namespace
}  // namespace canny
