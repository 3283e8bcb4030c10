// Lets several threads that need the same request share one attempt at it.
#pragma once

#include <exception>
#include <functional>
#include <future>

#include "txn/base/basics.hpp"
#include "txn/base/mutex.hpp"

namespace canny::s3 {

// The threads share a failure too. If each tried in turn, an outage would hold up the last of them for as
// many timeouts as there are threads.
class SharedAttempt : Immovable {
 public:
  // If another thread is running an action, this waits for that one instead, and throws what it throws.
  void run_or_join(const std::function<void()>& action) {
    std::promise<void> promise;
    MutexLock lock(mutex_);
    if (running_.valid()) {
      const std::shared_future<void> joined = running_;
      lock.unlock();
      joined.get();
      return;
    }
    running_ = promise.get_future().share();
    lock.unlock();

    std::exception_ptr failure;
    try {
      action();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    running_ = {};
    if (!failure) return promise.set_value();
    promise.set_exception(failure);
    std::rethrow_exception(failure);
  }

 private:
  Mutex mutex_;
  std::shared_future<void> running_ GUARDED_BY(mutex_);
};

}  // namespace canny::s3
