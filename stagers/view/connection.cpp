#include "stagers/view/connection.hpp"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>

#include "txn/base/error.hpp"
#include "txn/base/process.hpp"

namespace canny::view {
namespace {

using namespace std::chrono_literals;

constexpr size_t buffer_size = 1 * mib + 4 * kib;
// A job's next call usually comes sooner than a sleeping thread could wake.
constexpr Duration spin_time = 50us;
// Worth the cost of a hand-over, so that several writers copy at once.
constexpr size_t large_request = 128 * kib;
constexpr unsigned long_streak = 8;

std::span<const char>& current_request() {
  thread_local std::span<const char> request;
  return request;
}

template <class PartWriter>
PartWriter part_of_request(size_t offset) {
  PartWriter part{};
  const std::span<const char> request = current_request();
  if (offset < request.size())
    std::memcpy(&part, &request[offset], std::min(sizeof part, request.size() - offset));
  return part;
}

uint32_t current_opcode() { return part_of_request<fuse_in_header>(0).opcode; }

// libfuse 3.14 cannot agree to these two. Without the first, each write costs a request for an xattr.
ssize_t send_reply(int fd, iovec* parts, int count, void* /*user_data*/) {
  if (current_opcode() == FUSE_INIT && count > 1 && parts[1].iov_len >= FUSE_COMPAT_22_INIT_OUT_SIZE) {
    const uint32_t offered = part_of_request<fuse_init_in>(sizeof(fuse_in_header)).flags;
    static_cast<fuse_init_out*>(parts[1].iov_base)->flags |=
        offered & (FUSE_HANDLE_KILLPRIV_V2 | FUSE_PARALLEL_DIROPS);
  }
  return ::writev(fd, parts, count);
}

ssize_t read_device(int fd, void* buffer, size_t size, void* /*user_data*/) {
  return ::read(fd, buffer, size);
}

}  // namespace

Connection::Connection(const fuse_lowlevel_ops& operations, void* user_data, Descriptor device,
                       std::function<void(const std::string&)> lost)
    : device_(device.get()), lost_(std::move(lost)), stop_signal_(::eventfd(0, EFD_CLOEXEC)) {
  if (!stop_signal_ || ::fcntl(device_, F_SETFL, O_NONBLOCK) != 0)
    throw IoError(errno, "serve", "the job's view");
  std::string program = "canny";
  std::array<char*, 2> words{program.data(), nullptr};
  fuse_args arguments = FUSE_ARGS_INIT(1, words.data());
  session_ = fuse_session_new(&arguments, &operations, sizeof operations, user_data);
  fuse_opt_free_args(&arguments);
  const fuse_custom_io io{.writev = send_reply, .read = read_device};
  if (session_ == nullptr || fuse_session_custom_io(session_, &io, device_) != 0) {
    if (session_ != nullptr) fuse_session_destroy(session_);
    throw Error(Failure::io, "cannot start a FUSE session");
  }
  static_cast<void>(device.release());
}

Connection::~Connection() {
  {
    const std::lock_guard lock(mutex_);
    is_over_ = true;
  }
  vacancy_.notify_all();
  ::eventfd_write(stop_signal_.get(), 1);
  for (std::thread& thread : threads_) thread.join();
  fuse_session_destroy(session_);
}

void Connection::start() {
  const std::lock_guard lock(mutex_);
  threads_.push_back(start_thread([this] { serve(); }));
}

bool Connection::clears_set_id() {
  constexpr size_t body = sizeof(fuse_in_header);
  if (current_opcode() == FUSE_WRITE)
    return (part_of_request<fuse_write_in>(body).write_flags & FUSE_WRITE_KILL_SUIDGID) != 0;
  // For a change that is no write or truncation, such as fallocate, the kernel sends an empty request.
  const uint32_t valid = part_of_request<fuse_setattr_in>(body).valid;
  return (valid & FATTR_KILL_SUIDGID) != 0 || (valid & ~uint32_t{FATTR_FH | FATTR_CTIME}) == 0;
}

void Connection::hand_over() {
  const std::lock_guard lock(mutex_);
  is_vacant_ = true;
  if (idle_ > 0 || is_over_) return vacancy_.notify_one();
  try {
    threads_.push_back(start_thread([this] { serve(); }));
  } catch (const std::system_error&) {
    // At the job's limit of processes, other calls wait until a thread is free.
  }
}

void Connection::serve() {
  static const bool shares_backlog = has_spare_processors();
  bool is_serving = false;
  set_blocking_hook([&] {
    if (std::exchange(is_serving, false)) hand_over();
  });
  // Not cleared, so that a thread that never sees a large request never touches most of it.
  const auto buffer = std::make_unique_for_overwrite<char[]>(buffer_size);
  for (;;) {
    if (!is_serving) {
      std::unique_lock lock(mutex_);
      ++idle_;
      vacancy_.wait(lock, [&] { return is_vacant_ || is_over_; });
      --idle_;
      is_serving = std::exchange(is_vacant_, false);
    }
    const size_t size = is_over_ ? 0 : receive({buffer.get(), buffer_size});
    if (size == 0) return set_blocking_hook({});
    current_request() = {buffer.get(), size};
    // A write is counted before the next request can be read.
    const uint64_t write = current_opcode() == FUSE_WRITE ? begin_write() : 0;
    ++requests_in_progress_;
    if (size >= large_request || (shares_backlog && backlog_streak_ >= long_streak)) before_blocking();
    const fuse_buf request{.size = size, .mem = buffer.get()};
    fuse_session_process_buf(session_, &request);
    --requests_in_progress_;
    if (write != 0) end_write(write);
  }
}

uint64_t Connection::begin_write() {
  const std::lock_guard lock(writes_mutex_);
  writes_in_progress_.insert(++writes_begun_);
  return writes_begun_;
}

void Connection::end_write(uint64_t number) {
  const std::lock_guard lock(writes_mutex_);
  writes_in_progress_.erase(number);
  write_answered_.notify_all();
}

void Connection::wait_for_writes() {
  std::unique_lock lock(writes_mutex_);
  const uint64_t last = writes_begun_;
  write_answered_.wait(lock,
                       [&] { return writes_in_progress_.empty() || *writes_in_progress_.begin() > last; });
}

size_t Connection::receive(std::span<char> buffer) {
  ++backlog_streak_;
  for (Clock::time_point idle_since = Clock::now(); !is_over_;) {
    const ssize_t size = ::read(device_, buffer.data(), buffer.size());
    if (size > 0) return static_cast<size_t>(size);
    const int error = size < 0 ? errno : ENODEV;
    if (error != EAGAIN && error != EINTR && error != ENOENT) {
      is_lost_ = true;
      if (lost_) lost_(describe_errno(error));
      break;
    }
    backlog_streak_ = 0;
    if (since(idle_since) < spin_time) {
      ::sched_yield();
    } else {
      std::array<pollfd, 2> events{{{device_, POLLIN, 0}, {stop_signal_.get(), POLLIN, 0}}};
      ::poll(events.data(), events.size(), -1);
    }
  }
  return 0;
}

}  // namespace canny::view
