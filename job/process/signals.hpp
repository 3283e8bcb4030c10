// Catches the signals that a supervisor forwards to its job, and delivers them to the event loop through a
// pipe.
#pragma once

#include <atomic>
#include <csignal>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// A process may create only one SignalCatcher, and the handlers stay installed until the process ends. A
// signal that was ignored when canny started, as under nohup, stays ignored and is not forwarded.
class SignalCatcher : Immovable {
 public:
  SignalCatcher();

  // This file descriptor is readable while take() has signals to return.
  [[nodiscard]] int fd() const { return pipe_.get(); }
  [[nodiscard]] std::vector<int> take() const;

  [[nodiscard]] bool is_forwarded(int number) const { return ::sigismember(&forwarded_, number) == 1; }
  [[nodiscard]] static unsigned times_seen(int number);
  [[nodiscard]] static bool has_seen(int number) { return times_seen(number) > 0; }
  // Returns when the latest SIGHUP arrived, if there was one.
  [[nodiscard]] static std::optional<Clock::time_point> last_hang_up();
  // Returns when the latest SIGTERM arrived. There must have been one.
  [[nodiscard]] static Clock::time_point last_sigterm();
  // Returns true if a SIGINT came from the terminal, and not from a process that called kill().
  [[nodiscard]] static bool was_ctrl_c();

  // From now on, each of the given signals sets cancel_flag(). This clears the flag, unless the same signals
  // were given last time.
  static void cancel_on(std::initializer_list<int> numbers);
  [[nodiscard]] static const std::atomic<bool>& cancel_flag();
  // Sets that flag without a signal. Any thread may call this.
  static void cancel();

  // Restores the signal dispositions and the mask that canny started with. A child calls this before exec. It
  // is safe after fork().
  void restore() const noexcept;

 private:
  Descriptor pipe_;
  sigset_t forwarded_{};
  sigset_t original_mask_{};
  bool was_sigchld_ignored_ = false;
};

// Returns a name such as "SIGTERM".
std::string signal_name(int number);

// Kills this process with the signal, without a core dump.
[[noreturn]] void die_from_signal(int number);

}  // namespace canny
