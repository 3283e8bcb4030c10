// The kernel's end of the view: reads its requests and hands them to libfuse.
//
// One thread serves at a time, which is fastest while no call waits. Before a call waits for anything slow,
// it passes that duty to another thread.
#pragma once

#include <fuse_lowlevel.h>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny::view {

class Connection : Immovable {
 public:
  // `lost` is called once if the kernel hangs up.
  Connection(const fuse_lowlevel_ops& operations, void* user_data, Descriptor device,
             std::function<void(const std::string&)> lost);
  // Waits for the calls in progress, and closes the device.
  ~Connection();

  void start();
  [[nodiscard]] fuse_session* session() const { return session_; }

  [[nodiscard]] bool is_answering() const { return requests_in_progress_ > 0; }
  [[nodiscard]] bool is_lost() const { return is_lost_; }
  // Returns once every write that has been read from the kernel so far is answered.
  void wait_for_writes();

  // Whether the kernel asks the request that this thread is serving to clear set-id bits. libfuse does not
  // say.
  [[nodiscard]] static bool clears_set_id();

 private:
  void serve();
  void hand_over();
  uint64_t begin_write();
  void end_write(uint64_t number);
  // 0 once it is over.
  size_t receive(std::span<char> buffer);

  const int device_;
  const std::function<void(const std::string&)> lost_;
  Descriptor stop_signal_;
  fuse_session* session_ = nullptr;
  unsigned backlog_streak_ = 0;  // for the serving thread

  std::atomic<size_t> requests_in_progress_ = 0;
  std::atomic<bool> is_lost_ = false;

  std::mutex writes_mutex_;  // guards the next three
  std::condition_variable write_answered_;
  std::set<uint64_t> writes_in_progress_;
  uint64_t writes_begun_ = 0;

  std::mutex mutex_;  // guards the rest
  std::condition_variable vacancy_;
  std::vector<std::thread> threads_;
  size_t idle_ = 0;
  bool is_vacant_ = true;
  std::atomic<bool> is_over_ = false;
};

}  // namespace canny::view
