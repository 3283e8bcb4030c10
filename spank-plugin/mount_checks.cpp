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

// A directory may be covered as a target may. A file may be covered if the user could replace it.
int check_place(int directory, int entry, const struct stat& status) {
  struct statfs file_system {};
  if (S_ISDIR(status.st_mode)) return check_permission_to_cover(entry, file_system);
  if (mount_id_of(entry) != mount_id_of(directory)) return EPERM;
  return check_permission_to_cover(directory, file_system);
}

// The user can already read the source, and could cover it or give it another name.
int check_source(int directory, int entry, const struct stat& status) {
  struct statfs file_system {};
  if (::fstatfs(entry, &file_system) != 0 || ::access(proc_path_of(entry).c_str(), R_OK) != 0) return errno;
  if (is_kernel_interface(file_system)) return EPERM;
  if (S_ISDIR(status.st_mode) && check_permission_to_cover(entry, file_system) == 0) return 0;
  return check_permission_to_cover(directory, file_system);
}

int open_and_check(int directory, const char* name, InputSide side, Descriptor& entry) {
  struct stat status {};
  entry.reset(::openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
  if (!entry || ::fstat(entry.get(), &status) != 0) return errno;
  if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) return EINVAL;
  return side == InputSide::place ? check_place(directory, entry.get(), status)
                                  : check_source(directory, entry.get(), status);
}

// The child keeps none of the mounter's other descriptors, and dies with the mounter even if it is stopped.
[[noreturn]] void answer_as_user(int socket, int directory, const char* name, InputSide side) {
  const uid_t user = ::getuid();
  if (::dup2(socket, 0) != 0 || ::dup2(directory, 1) != 1) ::_exit(1);
  close_between(2, INT_MAX);
  if (::setresuid(user, user, user) != 0 || ::prctl(PR_SET_DUMPABLE, 0) != 0 ||
      ::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0)
    ::_exit(1);
  Descriptor entry;
  const int error = open_and_check(1, name, side, entry);
  protocol::send_fd_message(0, error, error == 0 ? entry.get() : -1);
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
  const pid_t child = ::fork();
  if (child < 0) return errno;
  if (child == 0) answer_as_user(theirs.get(), directory, name, side);
  theirs.reset();
  protocol::FdMessage answer;
  const bool has_answered = protocol::receive_fd_message(ours.get(), answer);
  TEMP_FAILURE_RETRY(::waitpid(child, nullptr, 0));
  entry = std::move(answer.descriptor);
  if (has_answered && answer.number != 0) return answer.number;
  return entry ? 0 : EBADF;
}

// The bind is not recursive, so it would show what a mount below the source hides.
int check_mounts_of_input(int source) {
  if (!is_mounted_by_root(mount_id_of(source))) return EPERM;
  return may_have_mount_below(source) ? EXDEV : 0;
}

}  // namespace canny::spank
