#include "spank-plugin/mount_checks.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <climits>
#include <csignal>
#include <string_view>

#include "job/protocol/fd_message.hpp"
#include "spank-plugin/mount_ids.hpp"

namespace canny::spank {
namespace {

// Setuid programs trust what they read in these file systems. So a user must not cover a directory in one,
// even if the user owns it.
bool is_kernel_interface(const struct statfs& file_system) {
  return file_system.f_type == PROC_SUPER_MAGIC || file_system.f_type == SYSFS_MAGIC ||
         file_system.f_type == CGROUP_SUPER_MAGIC || file_system.f_type == CGROUP2_SUPER_MAGIC;
}

// The result of the checks that need the user's ids.
struct Verdict {
  int error = 0;
  // The permission comes from the entry's directory. That proves nothing about a mount point, which the user
  // can neither rename nor replace.
  bool rests_on_directory = false;
};

Verdict check_directory_of_entry(int directory) {
  struct statfs file_system {};
  return {check_permission_to_cover(directory, file_system), true};
}

// A directory may be covered as a target may. A file may be covered if the user could replace it.
Verdict check_place(int directory, int entry, const struct stat& status) {
  struct statfs file_system {};
  if (S_ISDIR(status.st_mode)) return {check_permission_to_cover(entry, file_system)};
  return check_directory_of_entry(directory);
}

// The user can already read the source, and could cover it or give it another name.
Verdict check_source(int directory, int entry, const struct stat& status) {
  if (::access(proc_path_of(entry).c_str(), R_OK) != 0) return {errno};
  struct statfs file_system {};
  if (S_ISDIR(status.st_mode) && check_permission_to_cover(entry, file_system) == 0) return {};
  return check_directory_of_entry(directory);
}

Verdict open_and_check(int directory, const char* name, InputSide side, Descriptor& entry) {
  struct stat status {};
  entry.reset(::openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
  if (!entry || ::fstat(entry.get(), &status) != 0) return {errno};
  if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) return {EINVAL};
  return side == InputSide::place ? check_place(directory, entry.get(), status)
                                  : check_source(directory, entry.get(), status);
}

// The child begins with only root's ids. It takes the user's real and saved uid last, so the user can neither
// stop nor trace it until it has closed the mounter's other descriptors, and is sure to die with the mounter.
[[noreturn]] void answer_as_user(uid_t user, pid_t mounter, int socket, int directory, const char* name,
                                 InputSide side) {
  if (::dup2(socket, 0) != 0 || ::dup2(directory, 1) != 1) ::_exit(1);
  close_between(2, INT_MAX);
  if (::setresuid(0, user, 0) != 0 || ::prctl(PR_SET_DUMPABLE, 0) != 0 ||
      ::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != mounter || ::setresuid(user, user, user) != 0)
    ::_exit(1);
  Descriptor entry;
  const Verdict verdict = open_and_check(1, name, side, entry);
  protocol::send_fd_message(0, verdict.error, verdict.error == 0 ? entry.get() : -1,
                            verdict.rests_on_directory ? "." : "");
  ::_exit(0);
}

}  // namespace

int check_permission_to_cover(int directory, struct statfs& file_system) {
  struct stat status {};
  if (::fstat(directory, &status) != 0 || ::fstatfs(directory, &file_system) != 0) return errno;
  if (!S_ISDIR(status.st_mode)) return ENOTDIR;
  if (::faccessat(directory, ".", W_OK | X_OK, 0) != 0) return errno;
  const bool is_shared_sticky = (status.st_mode & S_ISVTX) != 0 && status.st_uid != ::getuid();
  return is_shared_sticky || is_kernel_interface(file_system) ? EPERM : 0;
}

// The entry may be in the view, and FUSE refuses a process whose saved uid is root's. So a child that has
// only the user's ids does the work.
int open_for_input(int directory, const char* name, InputSide side, Descriptor& entry) {
  const std::string_view text = name;
  if (text.empty() || text == "." || text == ".." || text.find('/') != std::string_view::npos) return EINVAL;
  std::array<int, 2> fds{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds.data()) != 0) return errno;
  const Descriptor ours(fds[0]);
  Descriptor theirs(fds[1]);
  const uid_t user = ::getuid();
  const pid_t mounter = ::getpid();
  if (::setresuid(0, 0, 0) != 0) return errno;
  const pid_t child = ::fork();
  const int fork_error = errno;
  if (child == 0) answer_as_user(user, mounter, theirs.get(), directory, name, side);
  // All checks rely on the real uid, so the mounter must not go on without it.
  if (::setresuid(user, 0, 0) != 0) ::_exit(1);
  if (child < 0) return fork_error;
  theirs.reset();
  protocol::FdMessage answer;
  const bool has_answered = protocol::receive_fd_message(ours.get(), answer);
  TEMP_FAILURE_RETRY(::waitpid(child, nullptr, 0));
  entry = std::move(answer.descriptor);
  if (has_answered && answer.number != 0) return answer.number;
  if (!entry) return EBADF;
  // The child cannot compare the mounts itself, because older kernels hide its own fdinfo from it.
  const int mount = mount_id_of(entry.get());
  const bool rests_on_directory = answer.name[0] != '\0';
  return mount == no_mount || (rests_on_directory && mount != mount_id_of(directory)) ? EPERM : 0;
}

// The bind is not recursive, so it would show what a mount below the source hides.
int check_mounts_of_input(int source) {
  const int mount = mount_id_of(source);
  if (!is_in_this_namespace(mount) || is_users_fuse_mount(mount)) return EPERM;
  return may_have_mount_below(source) ? EXDEV : 0;
}

}  // namespace canny::spank
