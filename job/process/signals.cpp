#include "job/process/signals.hpp"

#include <fcntl.h>
#include <sys/prctl.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>

#include "job/process/descriptors.hpp"
#include "job/process/helper_process.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

// The signal handler shares this state with the rest of the process.
struct HandlerState {
  std::atomic<int> pipe{-1};
  std::array<std::atomic<unsigned>, NSIG> seen{};
  std::atomic<uint64_t> cancelling_signals{0};
  std::atomic<bool> cancel{false};
  std::atomic<bool> was_ctrl_c{false};
  std::atomic<Clock::time_point> last_hang_up{};
  std::atomic<Clock::time_point> last_sigterm{};
};

HandlerState& handler_state() {
  static constinit HandlerState state;
  return state;
}

uint64_t bit(int number) { return uint64_t{1} << static_cast<unsigned>((number - 1) % 64); }

void on_signal(int number, siginfo_t* info, void* /*context*/) {
  const int saved = errno;
  HandlerState& state = handler_state();
  if (number == SIGINT && info->si_code == SI_KERNEL) state.was_ctrl_c = true;
  if (number == SIGHUP) state.last_hang_up = Clock::now();
  if (number == SIGTERM) state.last_sigterm = Clock::now();
  for (unsigned left = count_arrivals(number, *info); left > 0; --left) {
    ++state.seen[number];
    if ((state.cancelling_signals & bit(number)) != 0) state.cancel = true;
    [[maybe_unused]] const ssize_t written = ::write(state.pipe, &number, sizeof number);
  }
  errno = saved;
}

// Two groups of signals are left out. Faults and SIGPIPE concern canny itself. The signals that suspend a
// process should suspend canny too.
std::vector<int> signals_to_forward() {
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

SignalCatcher::SignalCatcher() : was_sigchld_ignored_(is_ignored(SIGCHLD)) {
  Pipe pipe = make_polled_pipe();
  ::fcntl(pipe.write_end.get(), F_SETFL, O_NONBLOCK);  // A signal handler must never wait.
  pipe_ = std::move(pipe.read_end);
  handler_state().pipe = pipe.write_end.release();

  struct sigaction action {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  ::sigemptyset(&forwarded_);
  for (const int number : signals_to_forward()) {
    if (!is_ignored(number) && ::sigaction(number, &action, nullptr) == 0) ::sigaddset(&forwarded_, number);
  }
  set_disposition(SIGCHLD, SIG_DFL);
  ::pthread_sigmask(SIG_UNBLOCK, &forwarded_, &original_mask_);
}

std::vector<int> SignalCatcher::take() const {
  std::vector<int> numbers;
  for (int number = 0; ::read(pipe_.get(), &number, sizeof number) > 0;) numbers.push_back(number);
  return numbers;
}

unsigned SignalCatcher::times_seen(int number) { return handler_state().seen.at(number); }

std::optional<Clock::time_point> SignalCatcher::last_hang_up() {
  return has_seen(SIGHUP) ? std::optional(handler_state().last_hang_up.load()) : std::nullopt;
}

Clock::time_point SignalCatcher::last_sigterm() { return handler_state().last_sigterm; }

bool SignalCatcher::was_ctrl_c() { return handler_state().was_ctrl_c; }

void SignalCatcher::cancel_on(std::initializer_list<int> numbers) {
  uint64_t bits = 0;
  for (const int number : numbers) bits |= bit(number);
  if (handler_state().cancelling_signals == bits) return;
  handler_state().cancelling_signals = 0;
  handler_state().cancel = false;
  handler_state().cancelling_signals = bits;
}

const std::atomic<bool>& SignalCatcher::cancel_flag() { return handler_state().cancel; }

void SignalCatcher::cancel() { handler_state().cancel = true; }

void SignalCatcher::restore() const noexcept {
  for (int number = 1; number < NSIG; ++number) {
    if (is_forwarded(number)) set_disposition(number, SIG_DFL);
  }
  if (was_sigchld_ignored_) set_disposition(SIGCHLD, SIG_IGN);
  ::pthread_sigmask(SIG_SETMASK, &original_mask_, nullptr);
}

std::string signal_name(int number) {
  // glibc has sigabbrev_np() only since 2.32.
  static const std::map<int, const char*> names{
      {SIGHUP, "HUP"},       {SIGINT, "INT"},   {SIGQUIT, "QUIT"},   {SIGILL, "ILL"},   {SIGTRAP, "TRAP"},
      {SIGABRT, "ABRT"},     {SIGBUS, "BUS"},   {SIGFPE, "FPE"},     {SIGKILL, "KILL"}, {SIGUSR1, "USR1"},
      {SIGSEGV, "SEGV"},     {SIGUSR2, "USR2"}, {SIGPIPE, "PIPE"},   {SIGALRM, "ALRM"}, {SIGTERM, "TERM"},
      {SIGSTKFLT, "STKFLT"}, {SIGCHLD, "CHLD"}, {SIGCONT, "CONT"},   {SIGSTOP, "STOP"}, {SIGTSTP, "TSTP"},
      {SIGTTIN, "TTIN"},     {SIGTTOU, "TTOU"}, {SIGURG, "URG"},     {SIGXCPU, "XCPU"}, {SIGXFSZ, "XFSZ"},
      {SIGVTALRM, "VTALRM"}, {SIGPROF, "PROF"}, {SIGWINCH, "WINCH"}, {SIGPOLL, "POLL"}, {SIGPWR, "PWR"},
      {SIGSYS, "SYS"}};
  const auto found = names.find(number);
  return found != names.end() ? std::string("SIG") + found->second : "signal " + std::to_string(number);
}

void die_from_signal(int number) {
  [[maybe_unused]] const int flushed = std::fflush(nullptr);
  announce_exit(128 + number, number);
  ::prctl(PR_SET_DUMPABLE, 0);
  set_disposition(number, SIG_DFL);
  ::kill(::getpid(), number);
  ::_exit(128 + number);
}

}  // namespace canny
