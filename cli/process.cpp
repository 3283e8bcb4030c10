#include "cli/process.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "cli/helper.hpp"

namespace canny {
namespace {

// With these ignored, a closed pipe or a limit on file sizes gives an error that can be reported.
constexpr std::array ignored_signals{SIGPIPE, SIGXFSZ};

struct ProcessState {
  mode_t umask = S_IWGRP | S_IWOTH;
  rlimit descriptors{};
  std::array<struct sigaction, ignored_signals.size()> actions{};
  bool is_prepared = false;

  std::atomic<bool> cancelled{false};
  std::atomic<int> signal{0};
};

ProcessState& state() {
  static constinit ProcessState instance;
  return instance;
}

// Otherwise a data file could become descriptor 2, and get a message written into it.
void fill_standard_descriptors() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR | O_CLOEXEC);
  }
}

void note_signal(int signal, siginfo_t* info, void* /*context*/) {
  if (count_arrivals(signal, *info) == 0) return;
  if (state().cancelled.exchange(true) && signal == SIGINT) exit_at_once(128 + signal);
  state().signal = signal;
}

}  // namespace

void prepare_process() {
  fill_standard_descriptors();
  state().umask = ::umask(0);

  ::getrlimit(RLIMIT_NOFILE, &state().descriptors);
  const rlimit raised{state().descriptors.rlim_max, state().descriptors.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &raised);

  struct sigaction ignore {};
  ignore.sa_handler = SIG_IGN;
  for (size_t i = 0; i < ignored_signals.size(); ++i) {
    ::sigaction(ignored_signals.at(i), &ignore, &state().actions.at(i));
  }
  state().is_prepared = true;
}

void restore_process() noexcept {
  if (!state().is_prepared) return;
  ::umask(state().umask);
  ::setrlimit(RLIMIT_NOFILE, &state().descriptors);
  for (size_t i = 0; i < ignored_signals.size(); ++i) {
    ::sigaction(ignored_signals.at(i), &state().actions.at(i), nullptr);
  }
}

uint32_t original_umask() { return state().umask; }

std::optional<size_t> terminal_width(int fd) {
  winsize size{};
  if (::ioctl(fd, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col > 0 ? size.ws_col : 80;
}

const std::atomic<bool>& cancel_on_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;  // as under nohup
    action = {};
    action.sa_sigaction = note_signal;
    action.sa_flags = SA_SIGINFO;
    ::sigaction(signal, &action, nullptr);
  }
  return state().cancelled;
}

int cancelling_signal() { return state().signal; }

}  // namespace canny
