#include "stagers/view/connection.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <system_error>

#include "stagers/view/protocol.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/process.hpp"

namespace canny::view {
namespace {

// A request can hold the largest write and its headers.
constexpr size_t buffer_size = tuning::fuse_max_write + 4 * kib;

// Returns the raw bytes of the request that this thread is handling.
std::span<const char>& current_request() {
  thread_local std::span<const char> request;
  return request;
}

template <class Struct>
Struct request_struct_at(size_t offset) {
  return wire::struct_at<Struct>(current_request(), offset);
}

uint32_t current_opcode() { return request_struct_at<fuse_in_header>(0).opcode; }

fuse_session* new_session(const fuse_lowlevel_ops& operations, void* user_data) {
  std::string program = "canny";
  std::array<char*, 2> words{program.data(), nullptr};
  fuse_args arguments = FUSE_ARGS_INIT(1, words.data());
  fuse_session* session = fuse_session_new(&arguments, &operations, sizeof operations, user_data);
  fuse_opt_free_args(&arguments);
  if (session == nullptr) throw Error(ErrorKind::io, "cannot start a FUSE session");
  return session;
}

}  // namespace

Connection::Connection(const fuse_lowlevel_ops& operations, void* user_data, Descriptor device,
                       std::function<void(const std::string&)> lost)
    : device_(std::move(device)),
      on_lost_(std::move(lost)),
      session_(new_session(operations, user_data), fuse_session_destroy),
      handshake_(session_.get()),
      stop_signal_(::eventfd(0, EFD_CLOEXEC)) {
  if (!stop_signal_ || ::fcntl(device_.get(), F_SETFL, O_NONBLOCK) != 0)
    throw IoError(errno, "serve", "the job's view");
}

Connection::~Connection() {
  {
    const MutexLock lock(mutex_);
    is_stopping_ = true;
  }
  reader_needed_.notify_all();
  ::eventfd_write(stop_signal_.get(), 1);
  // No thread is added once is_stopping_ is set, so the list can be read without the lock.
  for (std::thread& thread : threads_) thread.join();
}

void Connection::start() {
  const MutexLock lock(mutex_);
  threads_.push_back(start_thread([this] { serve(); }));
}

bool Connection::clears_set_id() {
  constexpr size_t body = sizeof(fuse_in_header);
  if (current_opcode() == FUSE_WRITE)
    return (request_struct_at<fuse_write_in>(body).write_flags & wire::write_kill_suidgid) != 0;
  // For a change other than a write or a truncation, such as fallocate, the kernel sends a setattr request
  // that sets nothing.
  const uint32_t valid = request_struct_at<fuse_setattr_in>(body).valid;
  return (valid & wire::setattr_kill_suidgid) != 0 || (valid & ~uint32_t{FATTR_FH | FATTR_CTIME}) == 0;
}

void Connection::hand_off_reading() {
  const MutexLock lock(mutex_);
  needs_reader_ = true;
  if (idle_threads_ > 0 || is_stopping_) {
    reader_needed_.notify_one();
    return;
  }
  try {
    threads_.push_back(start_thread([this] { serve(); }));
  } catch (const std::system_error&) {
    // The job has reached its limit on processes. Other requests wait until a thread is free.
  }
}

bool Connection::wait_to_become_reader() {
  MutexLock lock(mutex_);
  ++idle_threads_;
  reader_needed_.wait(lock, [&]() REQUIRES(mutex_) { return needs_reader_ || is_stopping_; });
  --idle_threads_;
  const bool becomes_reader = needs_reader_;
  needs_reader_ = false;
  return becomes_reader;
}

void Connection::serve() {
  static const bool can_parallelize = has_spare_processors();
  bool is_reader = false;
  set_blocking_hook([&] {
    if (!is_reader) return;
    is_reader = false;
    hand_off_reading();
  });
  // The buffer is not zeroed, so that a thread that gets only small requests never touches most of its pages.
  const auto buffer = std::make_unique_for_overwrite<char[]>(buffer_size);
  for (;;) {
    if (!is_reader) is_reader = wait_to_become_reader();
    const size_t size = is_stopping_ ? 0 : receive({buffer.get(), buffer_size});
    if (size == 0) break;
    current_request() = {buffer.get(), size};
    if (current_opcode() == FUSE_INIT) {
      const int error = handshake_.answer({buffer.get(), size}, device_.get());
      if (error == 0) continue;
      report_lost(error);
      break;
    }
    // The write must be registered before another thread can read the next request. Otherwise
    // wait_for_writes() could miss it.
    const uint64_t write = current_opcode() == FUSE_WRITE ? begin_write() : 0;
    ++requests_in_progress_;
    const bool has_backlog = can_parallelize && back_to_back_requests_ >= tuning::fuse_backlog_threshold;
    if (size >= tuning::fuse_large_request_size || has_backlog) before_blocking();
    const fuse_buf request{.size = size, .mem = buffer.get()};
    fuse_session_process_buf(session(), &request);
    --requests_in_progress_;
    if (write != 0) end_write(write);
  }
  set_blocking_hook({});
}

uint64_t Connection::begin_write() {
  const MutexLock lock(writes_mutex_);
  writes_in_progress_.insert(++writes_begun_);
  return writes_begun_;
}

void Connection::end_write(uint64_t number) {
  const MutexLock lock(writes_mutex_);
  writes_in_progress_.erase(number);
  write_finished_.notify_all();
}

void Connection::wait_for_writes() {
  MutexLock lock(writes_mutex_);
  const uint64_t last = writes_begun_;
  write_finished_.wait(lock, [&]() REQUIRES(writes_mutex_) {
    return writes_in_progress_.empty() || *writes_in_progress_.begin() > last;
  });
}

void Connection::report_lost(int error) {
  is_lost_ = true;
  if (on_lost_) on_lost_(describe_errno(error));
}

size_t Connection::receive(std::span<char> buffer) {
  ++back_to_back_requests_;
  for (Clock::time_point idle_since = Clock::now(); !is_stopping_;) {
    const ssize_t size = ::read(device_.get(), buffer.data(), buffer.size());
    if (size > 0) return static_cast<size_t>(size);
    const int error = size < 0 ? errno : ENODEV;
    if (error != EAGAIN && error != EINTR && error != ENOENT) {
      report_lost(error);
      break;
    }
    back_to_back_requests_ = 0;
    if (since(idle_since) < tuning::fuse_spin_time) {
      ::sched_yield();
    } else {
      std::array<pollfd, 2> events{{{device_.get(), POLLIN, 0}, {stop_signal_.get(), POLLIN, 0}}};
      ::poll(events.data(), events.size(), -1);
    }
  }
  return 0;
}

}  // namespace canny::view
