// The connection to the kernel. It reads FUSE requests from /dev/fuse and passes them to libfuse, which calls
// the view's handlers.
//
// The serving threads follow the leader/followers pattern. At any time at most one of them is the reader,
// which reads a request and handles it itself. That is fastest as long as no handler waits. Before a handler
// waits for anything slow, it calls before_blocking(), which makes another thread the reader.
#pragma once

#include <fuse_lowlevel.h>

#include <atomic>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "stagers/view/handshake.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/mutex.hpp"

namespace canny::view {

class Connection : Immovable {
 public:
  // Takes ownership of `device`. A serving thread calls `lost` once if the kernel ends the connection.
  Connection(const fuse_lowlevel_ops& operations, void* user_data, Descriptor device,
             std::function<void(const std::string&)> lost);
  // Waits for the requests in progress, and closes the device.
  ~Connection();

  // Starts the first serving thread. More threads start when they are needed.
  void start();
  [[nodiscard]] fuse_session* session() const { return session_.get(); }

  // Any thread may call the next three functions.
  [[nodiscard]] bool has_requests_in_progress() const { return requests_in_progress_ > 0; }
  [[nodiscard]] bool is_lost() const { return is_lost_; }
  // Waits until every write request that has been read from the kernel so far has its reply.
  void wait_for_writes();

  // Returns true if the write or setattr request that this thread is handling must clear the file's set-id
  // bits. libfuse does not pass this flag to the handlers.
  [[nodiscard]] static bool clears_set_id();

 private:
  // The main loop of each serving thread.
  void serve();
  // Returns true once this thread is the reader. It may return false if the connection is stopping.
  bool wait_to_become_reader();
  // Makes an idle thread or a new thread the reader, in place of this thread.
  void hand_off_reading();
  // Registers a write request and returns its sequence number, which is never 0.
  uint64_t begin_write();
  void end_write(uint64_t number);
  // Reads the next request and returns its size. Returns 0 if the connection is stopping or lost.
  size_t receive(std::span<char> buffer);
  void report_lost(int error);

  const Descriptor device_;
  const std::function<void(const std::string&)> on_lost_;
  const std::unique_ptr<fuse_session, void (*)(fuse_session*)> session_;
  Handshake handshake_;
  Descriptor stop_signal_;  // An eventfd that wakes the reader from poll().
  // Counts the requests in a row that were already waiting when the reader asked. Only the reader uses it.
  unsigned back_to_back_requests_ = 0;

  std::atomic<size_t> requests_in_progress_ = 0;
  std::atomic<bool> is_lost_ = false;

  Mutex writes_mutex_;
  ConditionVariable write_finished_;
  std::set<uint64_t> writes_in_progress_ GUARDED_BY(writes_mutex_);
  uint64_t writes_begun_ GUARDED_BY(writes_mutex_) = 0;

  Mutex mutex_;
  ConditionVariable reader_needed_;
  std::vector<std::thread> threads_ GUARDED_BY(mutex_);
  size_t idle_threads_ GUARDED_BY(mutex_) = 0;
  bool needs_reader_ GUARDED_BY(mutex_) = true;
  // It is set with mutex_ held, but the reader tests it without the lock.
  std::atomic<bool> is_stopping_ = false;
};

}  // namespace canny::view
