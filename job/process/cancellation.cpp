#include "job/process/cancellation.hpp"

#include <csignal>

#include "job/process/helper_process.hpp"

namespace canny {
namespace {

struct CancellationState {
  std::atomic<bool> cancelled{false};
  std::atomic<int> signal{0};
};

CancellationState& cancellation_state() {
  static constinit CancellationState instance;
  return instance;
}

void on_cancel_signal(int signal, siginfo_t* info, void* /*context*/) {
  if (count_arrivals(signal, *info) == 0) return;
  if (cancellation_state().cancelled.exchange(true) && signal == SIGINT) exit_immediately(128 + signal);
  cancellation_state().signal = signal;
}

}  // namespace

const std::atomic<bool>& cancel_on_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;  // For example, nohup ignores SIGHUP.
    action = {};
    action.sa_sigaction = on_cancel_signal;
    action.sa_flags = SA_SIGINFO;
    ::sigaction(signal, &action, nullptr);
  }
  return cancellation_state().cancelled;
}

int cancelling_signal() { return cancellation_state().signal; }

}  // namespace canny
