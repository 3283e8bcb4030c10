#pragma once

#include <atomic>
#include <csignal>
#include <initializer_list>
#include <string>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// Catches the signals that a supervisor passes on to its job, but for those that the caller ignores. A
// process has one of these at most, for the rest of its life.
class Signals : Immovable {
 public:
  Signals();

  // Readable while take() has something.
  [[nodiscard]] int fd() const { return inbox_.get(); }
  [[nodiscard]] std::vector<int> take() const;

  [[nodiscard]] bool is_relayed(int number) const { return ::sigismember(&relayed_, number) == 1; }
  [[nodiscard]] static unsigned times_seen(int number);
  [[nodiscard]] static bool has_seen(int number) { return times_seen(number) > 0; }
  // Whether Ctrl-C was typed, as opposed to a SIGINT that some process sent.
  [[nodiscard]] static bool was_typed();

  // Clears the flag, and from now on lets these signals set it.
  static void cancel_on(std::initializer_list<int> numbers);
  [[nodiscard]] static const std::atomic<bool>& cancel_flag();

  // Gives a child that is about to exec the caller's dispositions and mask. Safe after fork().
  void restore() const noexcept;

 private:
  Descriptor inbox_;
  sigset_t relayed_{};
  sigset_t original_mask_{};
  bool ignored_children_ = false;
};

// "SIGTERM"
std::string signal_name(int number);

// Ends this process by the signal, with no core dump.
[[noreturn]] void die_of(int number);

}  // namespace canny
