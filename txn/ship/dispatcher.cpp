#include "txn/ship/dispatcher.hpp"

#include <utility>

#include "txn/base/process.hpp"

namespace canny {
namespace {

const Dispatcher*& dispatcher_of_this_thread() {
  thread_local const Dispatcher* dispatcher = nullptr;
  return dispatcher;
}

}  // namespace

Dispatcher::~Dispatcher() {
  MutexLock lock(mutex_);
  task_ended_.wait(lock, [&]() REQUIRES(mutex_) { return in_pool_ == 0; });
}

void Dispatcher::order_up_to(size_t waiting_tasks) {
  {
    const MutexLock lock(mutex_);
    if (waiting_tasks <= waiting_) return;
    unsubmitted_ += waiting_tasks - waiting_;
    waiting_ = waiting_tasks;
  }
  if (dispatcher_of_this_thread() != this) submit_orders();
}

void Dispatcher::note_begun() {
  const MutexLock lock(mutex_);
  --waiting_;
}

bool Dispatcher::has_waiting_tasks() const {
  const MutexLock lock(mutex_);
  return waiting_ > 0;
}

void Dispatcher::submit_orders() {
  MutexLock lock(mutex_);
  size_t count = std::exchange(unsubmitted_, 0);
  in_pool_ += count;
  lock.unlock();
  try {
    for (; count > 0; --count) pool_.submit([this] { run_task(); });
  } catch (...) {
    lock.lock();
    in_pool_ -= count;
    waiting_ -= count;
    throw;
  }
}

void Dispatcher::run_task() {
  dispatcher_of_this_thread() = this;
  set_blocking_hook([this] { submit_orders(); });
  task_();
  set_blocking_hook({});
  dispatcher_of_this_thread() = nullptr;
  submit_orders();
  const MutexLock lock(mutex_);
  if (--in_pool_ == 0) task_ended_.notify_all();
}

}  // namespace canny
