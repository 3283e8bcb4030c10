#include "spank-plugin/mount_holder.hpp"

#include <fcntl.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstring>
#include <iterator>

#include "spank-plugin/spank.hpp"

namespace canny::spank {
namespace {

// This holds the paths of up to 16 targets, which is `max_targets` in txn/api. Each ends in a null byte, and
// an empty one follows the last.
using PathBuffer = std::array<char, 16 * PATH_MAX + 2>;

// A target that is still to be created is on the file system of its nearest parent. The descriptor stays
// open.
void open_nearest_directories(int root, PathBuffer paths) noexcept {
  for (size_t start = 0; paths.at(start) != '\0';) {
    char* const path = &paths.at(start);
    start += std::strlen(path) + 1;
    while (*path == '/' && ::openat(root, std::next(path), O_PATH | O_DIRECTORY) < 0)
      *std::strrchr(path, '/') = '\0';
  }
}

[[noreturn]] void run_holder(int socket, pid_t task, const UserIdentity& user) noexcept {
  sigset_t all;
  ::sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, nullptr);
  ::prctl(PR_SET_NAME, "canny-holder");
  const int channel = ::dup2(socket, 0);
  close_between(1, INT_MAX);
  // Under job_container/tmpfs, this process is already in a namespace of the job. Process 1 is in the node's.
  const std::array roots{::open("/", O_PATH | O_DIRECTORY), ::open("/proc/1/root", O_PATH | O_DIRECTORY)};

  // The user must not reach those descriptors through /proc or a debugger, so this process never becomes
  // dumpable. The saved uid goes last, because it protects the process until then.
  if (::chdir("/") != 0 || ::setgroups(user.groups.size(), user.groups.data()) != 0 ||
      ::setresgid(user.gid, user.gid, user.gid) != 0 || ::setresuid(user.uid, user.uid, 0) != 0 ||
      ::prctl(PR_SET_DUMPABLE, 0) != 0 || ::setresuid(user.uid, user.uid, user.uid) != 0 ||
      ::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != task)
    ::_exit(1);

  PathBuffer paths{};
  if (::recv(channel, paths.data(), paths.size() - 2, 0) <= 0) ::_exit(0);
  for (const int root : roots) {
    open_nearest_directories(root, paths);
    ::close(root);
  }
  while (true) ::pause();
}

}  // namespace

MountHolder MountHolder::start(const UserIdentity& user) {
  std::array<int, 2> fds{};
  require(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds.data()) == 0, "make a socket");
  Descriptor ours(fds[0]);
  const Descriptor theirs(fds[1]);
  const pid_t task = ::getpid();
  const pid_t child = ::fork();
  require(child >= 0, "start the mount holder");
  if (child == 0) run_holder(theirs.get(), task, user);
  return {std::move(ours), child};
}

void MountHolder::stop() {
  socket.reset();
  if (pid > 0 && ::kill(pid, SIGKILL) == 0) TEMP_FAILURE_RETRY(::waitpid(pid, nullptr, 0));
  pid = 0;
}

}  // namespace canny::spank
