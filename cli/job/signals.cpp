#include "cli/job/signals.hpp"

#include <fcntl.h>
#include <sys/prctl.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>

#include "cli/helper.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

// What the handler shares with the rest.
struct Mailbox {
  std::atomic<int> pipe{-1};
  std::array<std::atomic<unsigned>, NSIG> seen{};
  std::atomic<uint64_t> cancelling{0};
  std::atomic<bool> cancel{false};
  std::atomic<bool> typed{false};
};

Mailbox& mailbox() {
  static constinit Mailbox box;
  return box;
}

uint64_t bit(int number) { return uint64_t{1} << static_cast<unsigned>((number - 1) % 64); }

void on_signal(int number, siginfo_t* info, void* /*context*/) {
  const int saved = errno;
  Mailbox& box = mailbox();
  if (number == SIGINT && info->si_code == SI_KERNEL) box.typed = true;
  for (unsigned left = count_arrivals(number, *info); left > 0; --left) {
    ++box.seen[number];
    if ((box.cancelling & bit(number)) != 0) box.cancel = true;
    [[maybe_unused]] const ssize_t written = ::write(box.pipe, &number, sizeof number);
  }
  errno = saved;
}

// Faults and broken pipes are canny's own, and the signals that stop a process should stop canny too.
std::vector<int> signals_to_relay() {
  std::vector<int> numbers{SIGHUP,  SIGINT, SIGQUIT,  SIGTERM, SIGUSR1, SIGUSR2,
                           SIGALRM, SIGURG, SIGWINCH, SIGCONT, SIGXCPU, SIGPWR};
  for (int number = SIGRTMIN; number <= SIGRTMAX; ++number) numbers.push_back(number);
  return numbers;
}

void set_disposition(int number, void (*handler)(int)) noexcept {
  struct sigaction action {};
  action.sa_handler = handler;
  ::sigaction(number, &action, nullptr);
}

bool is_ignored(int number) {
  struct sigaction action {};
  return ::sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

Signals::Signals() : ignored_children_(is_ignored(SIGCHLD)) {
  std::array<int, 2> fds{};
  if (::pipe2(fds.data(), O_CLOEXEC | O_NONBLOCK) != 0) throw IoError(errno, "make", "a pipe");
  inbox_.reset(fds[0]);
  mailbox().pipe = fds[1];

  struct sigaction action {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  ::sigemptyset(&relayed_);
  for (const int number : signals_to_relay()) {
    if (!is_ignored(number) && ::sigaction(number, &action, nullptr) == 0) ::sigaddset(&relayed_, number);
  }
  set_disposition(SIGCHLD, SIG_DFL);
  ::pthread_sigmask(SIG_UNBLOCK, &relayed_, &original_mask_);
}

std::vector<int> Signals::take() const {
  std::vector<int> numbers;
  for (int number = 0; ::read(inbox_.get(), &number, sizeof number) > 0;) numbers.push_back(number);
  return numbers;
}

unsigned Signals::times_seen(int number) { return mailbox().seen.at(number); }

bool Signals::was_typed() { return mailbox().typed; }

void Signals::cancel_on(std::initializer_list<int> numbers) {
  uint64_t bits = 0;
  for (const int number : numbers) bits |= bit(number);
  mailbox().cancelling = 0;
  mailbox().cancel = false;
  mailbox().cancelling = bits;
}

const std::atomic<bool>& Signals::cancel_flag() { return mailbox().cancel; }

void Signals::restore() const noexcept {
  for (int number = 1; number < NSIG; ++number) {
    if (is_relayed(number)) set_disposition(number, SIG_DFL);
  }
  if (ignored_children_) set_disposition(SIGCHLD, SIG_IGN);
  ::pthread_sigmask(SIG_SETMASK, &original_mask_, nullptr);
}

std::string signal_name(int number) {
  const char* name = ::sigabbrev_np(number);
  return name != nullptr ? std::string("SIG") + name : "signal " + std::to_string(number);
}

void die_of(int number) {
  [[maybe_unused]] const int flushed = std::fflush(nullptr);
  announce_exit(128 + number, number);
  ::prctl(PR_SET_DUMPABLE, 0);
  set_disposition(number, SIG_DFL);
  ::kill(::getpid(), number);
  ::_exit(128 + number);
}

}  // namespace canny
