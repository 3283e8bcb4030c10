#include "job/process/initial_state.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace canny {
namespace {

// When these signals are ignored, a closed pipe or a limit on file size gives an error that canny can report.
constexpr std::array ignored_signals{SIGPIPE, SIGXFSZ};

struct InitialState {
  mode_t umask = S_IWGRP | S_IWOTH;
  rlimit descriptors{};
  std::array<struct sigaction, ignored_signals.size()> actions{};
  bool is_prepared = false;
};

InitialState& state() {
  static constinit InitialState instance;
  return instance;
}

// Without this, a data file could be opened as file descriptor 2, and canny would write its messages into
// that file.
void fill_standard_descriptors() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR | O_CLOEXEC);
  }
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

}  // namespace canny
