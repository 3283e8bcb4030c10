#include "job/process/as_user.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <grp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "job/process/descriptors.hpp"
#include "job/process/environment.hpp"
#include "job/process/poll_set.hpp"
#include "job/process/subprocess.hpp"
#include "job/text/format.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"
#include "txn/base/mutex.hpp"

namespace canny {
namespace {

constexpr int cannot_become_user = 2;
// The child sends this last. A thread of the child may hang in the kernel, so its exit is not waited for.
constexpr std::string_view end_line = ".";
constexpr size_t max_line_size = 16 * mib;

// The user could read the environment of a program that the child starts, such as scontrol.
void reduce_environment() {
  EnvironmentMap kept;
  for (const char* name : {"PATH", "SLURM_CONF", "SLURM_CONF_SERVER"}) {
    if (const std::optional<std::string> value = environment_value(name)) kept[name] = *value;
  }
  ::clearenv();
  for (const auto& [name, value] : kept) ::setenv(name.c_str(), value.c_str(), 1);
}

bool become(uint32_t uid) {
  if (uid == ::geteuid()) return true;
  // The account may have been deleted since its files were made.
  constexpr gid_t no_group = 65534;
  const passwd* account = ::getpwuid(uid);
  const gid_t gid = account != nullptr ? account->pw_gid : no_group;
  const bool has_groups = account != nullptr ? ::initgroups(std::string(account->pw_name).c_str(), gid) == 0
                                             : ::setgroups(0, nullptr) == 0;
  // A process that is not dumpable cannot be traced by the user.
  return has_groups && ::setresgid(gid, gid, gid) == 0 && ::setresuid(uid, uid, uid) == 0 &&
         ::prctl(PR_SET_DUMPABLE, 0) == 0;
}

[[noreturn]] void run_child(uint32_t uid, int output,
                            const std::function<void(const LineSink&)>& work) noexcept {
  const pid_t parent = ::getppid();
  ::setsid();
  close_all_but({output});
  reduce_environment();
  if (::chdir("/") != 0 || !become(uid)) ::_exit(cannot_become_user);
  // A change of ids clears this setting, so it comes afterwards.
  if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent) ::_exit(1);
  Mutex mutex;
  try {
    work([&](const std::string& line) {
      const MutexLock lock(mutex);
      if (!write_all(output, line + '\n')) ::_exit(1);
    });
  } catch (const std::exception&) {
    ::_exit(1);
  }
  const MutexLock lock(mutex);
  ::_exit(write_all(output, fmt::format("{}\n", end_line)) ? 0 : 1);
}

enum class ChildEnd { finished, died, silent };

ChildEnd read_lines(int input, Duration patience, const LineSink& receive) {
  std::string pending;
  std::array<char, 64 * kib> buffer{};
  for (Deadline deadline = Clock::now() + patience;
       !has_passed(deadline) && pending.size() < max_line_size;) {
    PollSet().add(input).add_deadline(deadline).wait();
    const ssize_t count = ::read(input, buffer.data(), buffer.size());
    if (count == 0) return ChildEnd::died;
    if (count < 0) continue;
    pending.append(buffer.data(), static_cast<size_t>(count));
    size_t start = 0;
    for (size_t end = 0; (end = pending.find('\n', start)) != std::string::npos; start = end + 1) {
      const std::string line = pending.substr(start, end - start);
      if (line == end_line) return ChildEnd::finished;
      receive(line);
    }
    pending.erase(0, start);
    deadline = Clock::now() + patience;
  }
  return ChildEnd::silent;
}

}  // namespace

std::string run_as_user(uint32_t uid, Duration patience, const std::function<void(const LineSink&)>& work,
                        const LineSink& receive) {
  Pipe pipe = make_polled_pipe();
  ::waitpid(-1, nullptr, WNOHANG);  // This reaps an earlier child, so that zombies do not pile up.
  const pid_t child = fork_with_signals_blocked();
  if (child == 0) run_child(uid, pipe.write_end.get(), work);
  pipe.write_end.reset();
  const ChildEnd end = read_lines(pipe.read_end.get(), patience, receive);
  if (end == ChildEnd::finished) return "";
  if (end == ChildEnd::silent) {
    ::kill(child, SIGKILL);  // It is not reaped, because a dead server may hold it in the kernel.
    return fmt::format("there was no answer for {}", format_duration(patience));
  }
  const int status = shell_status(reap(child));
  if (status == cannot_become_user) return fmt::format("canny cannot take the user id {}", uid);
  return fmt::format("the process for the user id {} ended with status {}", uid, status);
}

}  // namespace canny
