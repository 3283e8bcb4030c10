#include "job/launch/stdout_relay.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <string_view>
#include <vector>

#include "job/process/descriptors.hpp"
#include "job/process/poll_set.hpp"
#include "job/process/signals.hpp"
#include "txn/base/process.hpp"

namespace canny {

StdoutRelay::StdoutRelay() {
  const mode_t mode = status_of(STDOUT_FILENO).st_mode;
  if (!S_ISFIFO(mode) && !S_ISSOCK(mode)) return;
  Pipe pipe = make_polled_pipe();
  own_end_ = std::move(pipe.read_end);
  job_end_ = std::move(pipe.write_end);
  thread_ = start_thread([this] { copy(); });
}

// A write of PIPE_BUF bytes does not block once poll() has allowed it, so a reader that has stopped reading
// cannot keep canny from ending after a signal.
bool StdoutRelay::write_to_stdout(std::string_view bytes) const {
  constexpr int patience_ms = 2000;
  while (!bytes.empty()) {
    if (pollfd writable{STDOUT_FILENO, POLLOUT, 0}; ::poll(&writable, 1, patience_ms) == 0) {
      if (!is_stopping_ || (!SignalCatcher::has_seen(SIGTERM) && !SignalCatcher::has_seen(SIGINT))) continue;
      return false;
    }
    const ssize_t count = ::write(STDOUT_FILENO, bytes.data(), std::min<size_t>(bytes.size(), PIPE_BUF));
    if (count < 0 && errno != EAGAIN) return false;
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

void StdoutRelay::copy() {
  std::vector<char> buffer(mib);  // This is the largest pipe that an ordinary user can ask for.
  for (bool is_last = false; !is_last;) {
    PollSet().add(own_end_.get()).add(wakeup_.fd()).wait();
    // One read empties the pipe. A job that is still writing, as when canny gives up, cannot delay the end.
    is_last = is_stopping_;
    const ssize_t count = ::read(own_end_.get(), buffer.data(), buffer.size());
    if (count <= 0) continue;
    last_byte_ = buffer[static_cast<size_t>(count) - 1];
    if (!write_to_stdout({buffer.data(), static_cast<size_t>(count)})) break;
  }
  own_end_.reset();  // If the reader of stdout has gone, the job now gets SIGPIPE, as it would without canny.
}

void StdoutRelay::stop() {
  std::call_once(stopped_, [this] {
    is_stopping_ = true;
    wakeup_.notify();
    if (thread_.joinable()) thread_.join();
  });
}

bool StdoutRelay::needs_newline() const {
  if (job_end_) return last_byte_ != '\n';
  const struct stat status = status_of(STDOUT_FILENO);
  if (!S_ISREG(status.st_mode)) return true;
  if (status.st_size == 0) return false;
  const Descriptor file(::open("/proc/self/fd/1", O_RDONLY | O_CLOEXEC));
  char last = 0;
  return ::pread(file.get(), &last, 1, status.st_size - 1) != 1 || last != '\n';
}

void replace_stdout(int replacement) noexcept {
  const struct stat output = status_of(STDOUT_FILENO);
  const struct stat errors = status_of(STDERR_FILENO);
  if (output.st_dev == errors.st_dev && output.st_ino == errors.st_ino) ::dup2(replacement, STDERR_FILENO);
  ::dup2(replacement, STDOUT_FILENO);
}

}  // namespace canny
