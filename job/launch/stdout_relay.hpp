// Lets canny print its result on a line of its own, even if the job's last line on stdout has no newline.
#pragma once

#include <atomic>
#include <mutex>
#include <string_view>
#include <thread>

#include "job/process/wakeup_fd.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// The last byte of a file can be read back. The last byte of a pipe or a socket cannot, so in that case the
// job writes to a pipe of canny's, and a thread copies from that pipe to stdout.
class StdoutRelay : Immovable {
 public:
  StdoutRelay();
  ~StdoutRelay() { stop(); }

  // Returns the file descriptor that the job must get in place of stdout, or -1 if it keeps stdout.
  [[nodiscard]] int job_end() const { return job_end_.get(); }

  // Passes on the rest of the job's output, and stops. Any thread may call this, also more than once.
  void stop();

  // Call this after stop(). It also returns true if canny cannot tell, as for a terminal.
  [[nodiscard]] bool needs_newline() const;

 private:
  void copy();
  [[nodiscard]] bool write_to_stdout(std::string_view bytes) const;

  Descriptor own_end_;
  Descriptor job_end_;
  WakeupFd wakeup_;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<char> last_byte_ = '\n';
  std::once_flag stopped_;
  std::thread thread_;
};

// Makes `replacement` the stdout of this process. It becomes stderr too if both were the same, so that their
// lines stay in order. This is safe after fork().
void replace_stdout(int replacement) noexcept;

}  // namespace canny
