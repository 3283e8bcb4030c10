#include "cli/helper.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <optional>

#include "cli/job/signals.hpp"
#include "cli/job/system.hpp"
#include "cli/report/words.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

// In memory that both processes map.
struct SharedState {
  std::array<std::atomic<unsigned>, NSIG> passed_on{};
  std::atomic<int> status{-1};
  std::atomic<int> signal{0};
  std::atomic<bool> has_given_up{false};
};

// Signals of one number that came close together. Only the thread that handles signals changes it.
struct Burst {
  Clock::time_point last_arrival;
  unsigned passed_on_before = 0;
  unsigned passed_on = 0;
  unsigned direct = 0;
  unsigned counted = 0;
  std::atomic<unsigned> direct_ever{0};
};

struct HelperState {
  SharedState* shared = nullptr;  // null if the process has not split
  pid_t main = 0;
  std::array<Burst, NSIG> bursts{};
};

HelperState& helper_state() {
  static constinit HelperState instance;
  return instance;
}

// The signals that stop a process stop both, since a terminal and Slurm send them to both.
sigset_t signals_to_pass_on() {
  sigset_t set;
  ::sigfillset(&set);
  for (const int number : {SIGTSTP, SIGTTIN, SIGTTOU, SIGSEGV, SIGBUS, SIGILL, SIGFPE})
    ::sigdelset(&set, number);
  return set;
}

[[noreturn]] void end_main_process(int status, int signal) {
  if (signal == 0) ::_exit(status);
  helper_state().shared = nullptr;
  sigset_t set;
  ::sigemptyset(&set);
  ::sigaddset(&set, signal);
  ::sigprocmask(SIG_UNBLOCK, &set, nullptr);
  die_of(signal);
}

[[noreturn]] void end_as_killed_helper(int signal, const SharedState& shared) {
  if (signal == SIGKILL && shared.signal != SIGKILL) {
    print_message(
        "its helper process was killed, perhaps for lack of memory\n  `canny status` shows what is left");
  }
  end_main_process(0, signal);
}

// An orderly exit may have much memory to free.
Duration time_to_end(const SharedState& shared) {
  if (shared.has_given_up) return 500ms;
  return shared.status >= 0 ? 10s : 2s;
}

[[noreturn]] void be_main_process(pid_t helper, SharedState& shared) {
  const sigset_t awaited = signals_to_pass_on();
  std::optional<Clock::time_point> ending_since;
  int last_signal = SIGKILL;
  for (;;) {
    int status = 0;
    if (::waitpid(helper, &status, WNOHANG) == helper) {
      if (WIFSIGNALED(status)) end_as_killed_helper(WTERMSIG(status), shared);
      end_main_process(WEXITSTATUS(status), 0);
    }
    // A process whose first thread has ended is a zombie, but cannot be reaped while any other is left.
    if (!ending_since && (shared.status >= 0 || process_status(helper, "State").starts_with('Z')))
      ending_since = Clock::now();
    if (ending_since && since(*ending_since) > time_to_end(shared)) break;
    const timespec retry_timeout = ending_since ? timespec{0, 50'000'000} : timespec{1, 0};
    const int number = ::sigtimedwait(&awaited, nullptr, &retry_timeout);
    if (number <= 0 || number == SIGCHLD) continue;
    ++shared.passed_on.at(number);
    ::kill(helper, number);
    if (number == SIGINT || number == SIGTERM || number == SIGHUP) last_signal = number;
  }
  print_message(fmt::format(
      "the kernel holds canny's helper, process {}, until the storage answers; it then ends by itself",
      helper));
  if (shared.status < 0) end_as_killed_helper(last_signal, shared);
  end_main_process(shared.status, shared.signal);
}

// Threads that the kernel holds keep all descriptors open, and others wait for these: the reader of canny's
// output, the job's keeper, and every process that uses the view. Closing a file could hang.
void close_all_but_files() noexcept {
  constexpr int highest = 4096;
  for (int fd = 0; fd < highest; ++fd) {
    std::array<char, 32> path{};
    std::array<char, 16> text{};
    fmt::format_to_n(path.data(), path.size() - 1, "/proc/self/fd/{}", fd);
    if (::readlink(path.data(), text.data(), text.size() - 1) <= 0) continue;
    const std::string_view name(text.data());
    if (!name.starts_with('/') || (name.starts_with("/dev/") && !name.starts_with("/dev/shm/"))) ::close(fd);
  }
}

}  // namespace

void continue_in_helper() {
  void* memory =
      ::mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  auto* shared = new (memory) SharedState;
  const pid_t main = ::getpid();
  const sigset_t blocked = signals_to_pass_on();
  sigset_t mask;
  ::sigprocmask(SIG_BLOCK, &blocked, &mask);
  // If SIGCHLD were ignored, the helper's status would be lost.
  struct sigaction standard {};
  struct sigaction on_child {};
  ::sigaction(SIGCHLD, &standard, &on_child);

  const pid_t helper = ::fork();
  const int code = errno;
  if (helper > 0) be_main_process(helper, *shared);
  ::sigaction(SIGCHLD, &on_child, nullptr);
  ::sigprocmask(SIG_SETMASK, &mask, nullptr);
  if (helper < 0) throw IoError(code, "start", "a process", "check `ulimit -u` and the job's memory");
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::prctl(PR_SET_NAME, "canny-helper");
  if (::getppid() != main) ::_exit(static_cast<int>(Failure::io));
  helper_state().shared = shared;
  helper_state().main = main;
}

pid_t main_pid() { return helper_state().shared != nullptr ? helper_state().main : ::getpid(); }

unsigned count_arrivals(int number, const siginfo_t& info) noexcept {
  HelperState& state = helper_state();
  if (state.shared == nullptr) return 1;
  Burst& burst = state.bursts[number];
  const Clock::time_point now = Clock::now();
  if (now - std::exchange(burst.last_arrival, now) > 1s) {
    burst.passed_on_before += burst.passed_on;
    burst.direct = burst.counted = 0;
  }
  burst.passed_on = state.shared->passed_on[number] - burst.passed_on_before;
  if (info.si_code != SI_USER || info.si_pid != state.main) {
    ++burst.direct;
    ++burst.direct_ever;
  }
  const unsigned total = std::max(burst.passed_on, burst.direct);
  return total - std::exchange(burst.counted, total);
}

unsigned times_signalled(int number) {
  const HelperState& state = helper_state();
  return state.bursts.at(number).direct_ever +
         (state.shared != nullptr ? state.shared->passed_on.at(number).load() : 0);
}

void announce_exit(int status, int signal) noexcept {
  SharedState* shared = helper_state().shared;
  if (shared == nullptr) return;
  shared->signal = signal;
  shared->status = status;
}

void exit_at_once(int status) noexcept {
  if (SharedState* shared = helper_state().shared) {
    close_all_but_files();
    shared->has_given_up = true;
    announce_exit(status);
    ::kill(helper_state().main, SIGCHLD);
  }
  ::_exit(status);
}

}  // namespace canny
