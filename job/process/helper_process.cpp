#include "job/process/helper_process.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <optional>

#include "job/process/oom_kills.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/signals.hpp"
#include "job/text/print.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

// This lives in memory that both processes have mapped.
struct SharedState {
  std::array<std::atomic<unsigned>, NSIG> forwarded{};
  std::atomic<int> status{-1};
  std::atomic<int> signal{0};
  std::atomic<bool> has_given_up{false};
  std::atomic<bool> wants_fallback{false};
};

// Counts the signals of one number that arrived less than a second apart. Only the thread that handles
// signals changes it.
struct SignalBurst {
  Clock::time_point last_arrival;
  unsigned forwarded_before = 0;
  unsigned forwarded = 0;
  unsigned direct = 0;
  unsigned counted = 0;
  std::atomic<unsigned> direct_total{0};
};

struct HelperState {
  SharedState* shared = nullptr;  // This is null if there is no helper process.
  pid_t main = 0;
  std::array<SignalBurst, NSIG> bursts{};
};

HelperState& helper_state() {
  static constinit HelperState instance;
  return instance;
}

std::function<int()>& main_process_fallback() {
  static std::function<int()> instance;
  return instance;
}

// The signals that suspend a process are not forwarded, because a terminal and Slurm send them to both
// processes.
sigset_t signals_for_helper() {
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
  die_from_signal(signal);
}

[[noreturn]] void end_as_killed_helper(int signal, const SharedState& shared, const OomKills& oom_kills) {
  if (signal == SIGKILL && shared.signal != SIGKILL) {
    print_message(fmt::format(
        "its helper process was killed, {}\n  `canny status` shows what is left",
        oom_kills.count() > 0 ? "because the job ran out of memory" : "perhaps for lack of memory"));
  }
  end_main_process(0, signal);
}

// A normal exit gets more time, because the helper may have much memory to free.
Duration exit_timeout(const SharedState& shared) {
  if (shared.has_given_up) return 500ms;
  return shared.status >= 0 ? 10s : 2s;
}

// Returns only if the helper asks for the fallback.
void run_main_process(pid_t helper, SharedState& shared) {
  const OomKills oom_kills;
  const sigset_t awaited = signals_for_helper();
  std::optional<Clock::time_point> ending_since;
  int last_signal = SIGKILL;
  for (;;) {
    int status = 0;
    if (::waitpid(helper, &status, WNOHANG) == helper) {
      if (shared.wants_fallback) return;
      if (WIFSIGNALED(status)) end_as_killed_helper(WTERMSIG(status), shared, oom_kills);
      end_main_process(WEXITSTATUS(status), 0);
    }
    // A process shows as a zombie once its first thread has ended, but it cannot be reaped while any other
    // thread is left.
    if (!ending_since && (shared.status >= 0 || proc_status_field(helper, "State").starts_with('Z')))
      ending_since = Clock::now();
    if (ending_since && since(*ending_since) > exit_timeout(shared)) break;
    const timespec timeout = ending_since ? timespec{0, 50'000'000} : timespec{1, 0};
    const int number = ::sigtimedwait(&awaited, nullptr, &timeout);
    if (number <= 0 || number == SIGCHLD) continue;
    ++shared.forwarded.at(number);
    ::kill(helper, number);
    if (number == SIGINT || number == SIGTERM || number == SIGHUP) last_signal = number;
  }
  print_message(fmt::format(
      "the kernel holds canny's helper, process {}, until the storage answers; it then ends by itself",
      helper));
  if (shared.status < 0) end_as_killed_helper(last_signal, shared, oom_kills);
  end_main_process(shared.status, shared.signal);
}

// A thread that hangs in the kernel keeps all of the process's file descriptors open. Others are waiting for
// those to close: the reader of canny's output, the job's subreaper, and every process that uses the view. So
// this function closes pipes, sockets and devices. It leaves files open, because closing one could hang too.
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

void fork_helper_process() {
  void* memory =
      ::mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  auto* shared = new (memory) SharedState;
  const pid_t main = ::getpid();
  const sigset_t blocked = signals_for_helper();
  sigset_t mask;
  ::sigprocmask(SIG_BLOCK, &blocked, &mask);
  // If SIGCHLD were ignored, the kernel would discard the helper's exit status.
  struct sigaction standard {};
  struct sigaction on_child {};
  ::sigaction(SIGCHLD, &standard, &on_child);

  const pid_t helper = ::fork();
  const int code = errno;
  if (helper > 0) run_main_process(helper, *shared);
  ::sigaction(SIGCHLD, &on_child, nullptr);
  ::sigprocmask(SIG_SETMASK, &mask, nullptr);
  if (helper > 0) ::_exit(main_process_fallback()());
  if (helper < 0) throw IoError(code, "start", "a process", "check `ulimit -u` and the job's memory");
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::prctl(PR_SET_NAME, "canny-helper");
  if (::getppid() != main) ::_exit(static_cast<int>(ErrorKind::io));
  helper_state().shared = shared;
  helper_state().main = main;
}

pid_t main_pid() { return helper_state().shared != nullptr ? helper_state().main : ::getpid(); }

unsigned count_arrivals(int number, const siginfo_t& info) noexcept {
  HelperState& state = helper_state();
  if (state.shared == nullptr) return 1;
  SignalBurst& burst = state.bursts[number];
  const Clock::time_point now = Clock::now();
  if (now - burst.last_arrival > 1s) {
    burst.forwarded_before += burst.forwarded;
    burst.direct = 0;
    burst.counted = 0;
  }
  burst.last_arrival = now;
  burst.forwarded = state.shared->forwarded[number] - burst.forwarded_before;
  if (info.si_code != SI_USER || info.si_pid != state.main) {
    ++burst.direct;
    ++burst.direct_total;
  }
  const unsigned total = std::max(burst.forwarded, burst.direct);
  const unsigned uncounted = total - burst.counted;
  burst.counted = total;
  return uncounted;
}

unsigned times_signalled(int number) {
  const HelperState& state = helper_state();
  return state.bursts.at(number).direct_total +
         (state.shared != nullptr ? state.shared->forwarded.at(number).load() : 0);
}

void announce_exit(int status, int signal) noexcept {
  SharedState* shared = helper_state().shared;
  if (shared == nullptr) return;
  shared->signal = signal;
  shared->status = status;
}

void set_main_process_fallback(std::function<int()> fallback) {
  main_process_fallback() = std::move(fallback);
}

void exit_to_fallback() noexcept {
  if (SharedState* shared = helper_state().shared) shared->wants_fallback = true;
  ::_exit(0);
}

void exit_immediately(int status) noexcept {
  if (SharedState* shared = helper_state().shared) {
    close_all_but_files();
    shared->has_given_up = true;
    announce_exit(status);
    ::kill(helper_state().main, SIGCHLD);
  }
  ::_exit(status);
}

}  // namespace canny
