#include "spank-plugin/mounter.hpp"

#include <fcntl.h>
#include <grp.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "spank-plugin/handover.hpp"
#include "spank-plugin/protocol.hpp"
#include "spank-plugin/spank.hpp"

namespace canny::spank {
namespace {

// Setuid programs trust what they read there, though a user may own some of its directories.
bool is_kernel_interface(const struct statfs& file_system) {
  return file_system.f_type == PROC_SUPER_MAGIC || file_system.f_type == SYSFS_MAGIC ||
         file_system.f_type == CGROUP_SUPER_MAGIC || file_system.f_type == CGROUP2_SUPER_MAGIC;
}

// Runs a check without root's rights, so that the file system judges, even if it squashes root. Like the
// checks, it returns 0 or an errno.
template <class Check>
int as_user(const Check& check) {
  if (::seteuid(::getuid()) != 0) return errno;
  const int refusal = check();
  return ::seteuid(0) == 0 ? refusal : errno;
}

int check_right_to_cover(int directory, struct statfs& file_system) {
  struct stat status {};
  if (::fstat(directory, &status) != 0 || ::fstatfs(directory, &file_system) != 0) return errno;
  if (!S_ISDIR(status.st_mode)) return ENOTDIR;
  if (::faccessat(directory, ".", W_OK | X_OK, 0) != 0) return errno;
  const bool is_shared_sticky = (status.st_mode & S_ISVTX) != 0 && status.st_uid != ::getuid();
  return is_shared_sticky || is_kernel_interface(file_system) ? EPERM : 0;
}

std::string place_of(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

int check_right_to_bind(int stage, Descriptor& parent) {
  struct stat status {};
  struct stat above {};
  parent.reset(::openat(stage, "..", O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!parent || ::fstat(stage, &status) != 0 || ::fstat(parent.get(), &above) != 0) return errno;
  // A bind of the user's own FUSE mount is one that they could take away, and then unbind would hit another.
  if (status.st_uid != ::getuid() || status.st_dev != above.st_dev) return EPERM;
  struct statfs file_system {};
  return check_right_to_cover(parent.get(), file_system);
}

// The user gains nothing but a shorter way to a directory of their own, and the mount's flags stay.
Parcel bind_stage(int stage, Descriptor& covered) {
  Descriptor parent;
  if (const int refusal = as_user([&] { return check_right_to_bind(stage, parent); })) return {refusal};
  const std::string place = place_of(parent.get());
  if (::mount(place_of(stage).c_str(), place.c_str(), nullptr, MS_BIND | MS_REC, nullptr) != 0)
    return {errno};
  covered = std::move(parent);
  return {};
}

// Only what it has bound itself, and once.
Parcel unbind_stage(Descriptor covered) {
  if (!covered) return {EINVAL};
  return {::umount2(place_of(covered.get()).c_str(), MNT_DETACH) == 0 ? 0 : errno};
}

// The check and the mount use the same descriptor, so no symlink or rename can come between them.
Parcel mount_over(int directory, const Identity& user, Audience audience) {
  struct statfs file_system {};
  if (const int refusal = as_user([&] { return check_right_to_cover(directory, file_system); }))
    return {refusal};

  Descriptor device(::open("/dev/fuse", O_RDWR | O_CLOEXEC));
  if (!device) return {errno};
  const std::string place = place_of(directory);
  const std::string options = "fd=" + std::to_string(device.get()) + ",user_id=" + std::to_string(user.uid) +
                              ",group_id=" + std::to_string(user.gid) + ",rootmode=40000," + view_options +
                              (audience == Audience::everybody ? ",allow_other" : "");
  const unsigned long flags = MS_NOSUID | MS_NODEV | ((file_system.f_flags & ST_NOEXEC) != 0 ? MS_NOEXEC : 0);
  if (::mount("canny", place.c_str(), view_type, flags, options.c_str()) != 0) return {errno};
  return {0, std::move(device)};
}

[[noreturn]] void be_mounter(int channel, const Identity& user, Audience audience) noexcept {
  // The real id is the user's because access() goes by it: before Linux 5.8, AT_EACCESS cannot be relied on.
  // The saved id stays root's, which also keeps the user's debuggers out.
  const bool is_ready = ::setgroups(user.groups.size(), user.groups.data()) == 0 &&
                        ::setresgid(user.gid, user.gid, user.gid) == 0 && ::setresuid(user.uid, 0, 0) == 0;
  Descriptor covered;
  for (Parcel request; is_ready && receive_parcel(channel, request);) {
    const int directory = request.descriptor.get();
    const Parcel answer = request.number == bind_over_parent ? bind_stage(directory, covered)
                          : request.number == unbind         ? unbind_stage(std::exchange(covered, {}))
                                                             : mount_over(directory, user, audience);
    request.descriptor.reset();
    if (!send_parcel(channel, answer.number, answer.descriptor.get())) break;
  }
  ::_exit(0);
}

// The mounter would outlast the job if the user stopped it, which its real id allows, or if any process kept
// a copy of the socket. Its parent is wholly root's, so the user cannot signal it, and sees that it ends with
// the task.
[[noreturn]] void be_mounters_parent(int socket, int task, const Identity& user, Audience audience) noexcept {
  sigset_t all;
  ::sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, nullptr);
  ::prctl(PR_SET_NAME, "canny-mounter");
  const int channel = ::dup2(socket, 0);
  const int watched = ::dup2(task, 1);
  ::closefrom(2);
  const pid_t mounter = ::fork();
  if (mounter == 0) be_mounter(channel, user, audience);
  ::close(channel);
  const timespec second{.tv_sec = 1};
  while (mounter > 0 && ::waitpid(mounter, nullptr, WNOHANG) == 0) {
    const bool task_lives = ::faccessat(watched, "stat", F_OK, 0) == 0;
    ::kill(mounter, task_lives ? SIGCONT : SIGKILL);
    ::sigtimedwait(&all, nullptr, &second);  // SIGCHLD ends the wait
  }
  ::_exit(0);
}

}  // namespace

Descriptor start_mounter(const Identity& user, Audience audience) {
  require(::unshare(CLONE_NEWNS) == 0, "make a mount namespace");
  // As a slave it keeps the view to itself, and still gets what an automounter brings later.
  require(::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0, "isolate the job's mounts");

  std::array<int, 2> fds{};
  require(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds.data()) == 0, "make a socket");
  Descriptor ours(fds[0]);
  const Descriptor theirs(fds[1]);
  const Descriptor task(::open("/proc/self", O_PATH | O_DIRECTORY | O_CLOEXEC));
  require(static_cast<bool>(task), "watch the task");
  // Through a second fork, so that the task is not left with a child that it knows nothing of.
  const pid_t child = ::fork();
  require(child >= 0, "start the mounter");
  if (child == 0) {
    if (::fork() == 0) be_mounters_parent(theirs.get(), task.get(), user, audience);
    ::_exit(0);
  }
  TEMP_FAILURE_RETRY(::waitpid(child, nullptr, 0));
  return ours;
}

}  // namespace canny::spank
