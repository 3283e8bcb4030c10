#include "spank-plugin/mounter.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include <array>
#include <climits>
#include <csignal>
#include <memory>
#include <string_view>

#include "job/protocol/fd_message.hpp"
#include "job/protocol/mounter.hpp"
#include "spank-plugin/mount_checks.hpp"
#include "spank-plugin/mount_ids.hpp"
#include "spank-plugin/spank.hpp"
#include "txn/base/system_calls.hpp"

namespace canny::spank {
namespace {

// One of the mounter's binds. An unmount through `place` removes the topmost mount there.
struct Bind {
  Descriptor place;
  int id = no_mount;
};

// The latest bind comes last.
using BindStack = std::vector<Bind>;
// This is more than a job needs for all of its targets and inputs.
constexpr size_t max_binds = 300;

// Runs a check with the user's effective uid, so that the file system itself decides about permission, even
// if it squashes root. Like the checks, it returns 0 or an errno.
template <class Check>
int as_user(const Check& check) {
  if (::seteuid(::getuid()) != 0) return errno;
  const int error = check();
  return ::seteuid(0) == 0 ? error : errno;
}

int check_permission_to_bind(int shared_directory, Descriptor& parent) {
  struct stat status {};
  struct stat above {};
  parent.reset(::openat(shared_directory, "..", O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!parent || ::fstat(shared_directory, &status) != 0 || ::fstat(parent.get(), &above) != 0) return errno;
  // The directory must be on the same device as its parent. If it were the user's own FUSE mount, the user
  // could remove the bind, and a later unbind would then unmount something else.
  if (status.st_uid != ::getuid() || status.st_dev != above.st_dev) return EPERM;
  struct statfs file_system {};
  return check_permission_to_cover(parent.get(), file_system);
}

// The user gains only a shorter path to a directory that they own. The bind keeps the flags of the original
// mount.
protocol::FdMessage bind_shared_directory(int shared_directory, BindStack& binds) {
  if (binds.size() >= max_binds) return {ENOSPC};
  Descriptor parent;
  if (const int error = as_user([&] { return check_permission_to_bind(shared_directory, parent); }))
    return {error};
  const std::string mount_point = proc_path_of(parent.get());
  if (::mount(proc_path_of(shared_directory).c_str(), mount_point.c_str(), nullptr, MS_BIND | MS_REC,
              nullptr) != 0)
    return {errno};
  const int id = latest_mount_in(mount_id_of(parent.get()));
  binds.push_back({std::move(parent), id});
  return {};
}

// The bind is not recursive, so it would show what a mount below the source hides. An empty directory has no
// such mount yet. doc/security.md states the limit of this check.
int check_is_empty(int directory) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(
      ::fdopendir(::openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)), ::closedir);
  if (!listing) return errno;
  errno = 0;
  while (const dirent* entry = ::readdir(listing.get())) {  // NOLINT(concurrency-mt-unsafe): one thread runs.
    const std::string_view name = static_cast<const char*>(entry->d_name);
    if (name != "." && name != "..") return ENOTEMPTY;
  }
  return errno;
}

// The source must be the user's own directory. In a FUSE file system, the user would control the answers to
// every check, and could unmount the bind.
int check_bind_source(int source, struct statfs& file_system) {
  constexpr long fuse_magic = 0x6573'5546;
  struct stat status {};
  if (::fstatfs(source, &file_system) != 0) return errno;
  if (file_system.f_type == fuse_magic) return EPERM;
  if (::fstat(source, &status) != 0) return errno;
  if (status.st_uid != ::getuid() && ::getuid() != 0) return EPERM;
  if (const int error = check_permission_to_cover(source, file_system)) return error;
  return check_is_empty(source);
}

protocol::FdMessage set_bind_source(Descriptor directory, Descriptor& source) {
  struct statfs file_system {};
  const int error = as_user([&] { return check_bind_source(directory.get(), file_system); });
  source = error == 0 ? std::move(directory) : Descriptor();
  return {error};
}

// Gives a mount that is not attached yet the restrictions of these flags for mount(). This does nothing
// before Linux 5.12, and older headers lack the definitions.
void try_to_restrict_detached(int mount, unsigned long flags) {
  constexpr uint64_t ms_nosymfollow = 0x100;
  constexpr uint64_t attribute_nosymfollow = 0x20'0000;
  // These are the fields of a mount_attr, and the first has the flags to set. Four of them have the same
  // values as for mount().
  std::array<uint64_t, 4> attributes{flags & (MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)};
  if ((flags & ms_nosymfollow) != 0) attributes[0] |= attribute_nosymfollow;
  ::syscall(SYS_mount_setattr, mount, "", AT_EMPTY_PATH, attributes.data(), sizeof attributes);
}

// On an old kernel the mount is unrestricted until the remount. Meanwhile the real uid is root's, so that
// the user cannot stop or kill the mounter there. MS_PRIVATE keeps out what the node mounts later below
// the source.
int attach_and_restrict(int mount, int place, unsigned long flags) {
  constexpr unsigned move_mount_empty_paths = 0x04 | 0x40;
  const std::string path = proc_path_of(mount);
  const uid_t user = ::getuid();
  if (::setresuid(0, 0, 0) != 0) return errno;
  int error = 0;
  if (::syscall(SYS_move_mount, mount, "", place, "", move_mount_empty_paths) != 0) {
    error = errno;
  } else if (::mount(nullptr, path.c_str(), nullptr, flags, nullptr) != 0 ||
             ::mount(nullptr, path.c_str(), nullptr, MS_PRIVATE, nullptr) != 0) {
    error = errno;
    ::umount2(path.c_str(), MNT_DETACH);
  }
  // All checks rely on the real uid, so the mounter must not go on without it.
  if (::setresuid(user, 0, 0) != 0) ::_exit(1);
  return error;
}

// open_tree gives a descriptor of the new mount itself. So the flags are set on that mount, and it is later
// unmounted, without any path that the user could redirect. The bind is not recursive, so it brings along no
// mount that was not checked.
int bind_restricted(int source, int place, unsigned long statvfs_flags, BindStack& binds) {
  // Newer kernels attach a mount inside a user's detached mount, where the mounter could not restrict it.
  if (!is_in_this_namespace(mount_id_of(place))) return EPERM;
  if (binds.size() >= max_binds) return ENOSPC;
  constexpr unsigned open_tree_clone = 1;
  Descriptor mount(
      static_cast<int>(::syscall(SYS_open_tree, source, "", open_tree_clone | O_CLOEXEC | AT_EMPTY_PATH)));
  if (!mount) return errno;
  const unsigned long flags = protocol::restricted_bind_flags(statvfs_flags);
  try_to_restrict_detached(mount.get(), flags);
  if (const int error = attach_and_restrict(mount.get(), place, flags)) return error;
  const int id = mount_id_of(mount.get());
  binds.push_back({std::move(mount), id});
  return 0;
}

protocol::FdMessage bind_source_over(const Descriptor& source, int directory, BindStack& binds) {
  if (!source) return {EINVAL};
  struct statfs from {};
  struct statfs over {};
  if (const int error = as_user([&] { return check_bind_source(source.get(), from); })) return {error};
  if (const int error = as_user([&] { return check_permission_to_cover(directory, over); })) return {error};
  return {bind_restricted(source.get(), directory, static_cast<unsigned long>(from.f_flags | over.f_flags),
                          binds)};
}

protocol::FdMessage set_input_source(int directory, const char* name, Descriptor& source) {
  Descriptor entry;
  int error = open_for_input(directory, name, InputSide::source, entry);
  if (error == 0) error = check_mounts_of_input(entry.get());
  source = error == 0 ? std::move(entry) : Descriptor();
  return {error};
}

// The source's mounts are checked again, because the user chooses how much later this request comes.
protocol::FdMessage bind_input_over(const Descriptor& source, int directory, const char* name,
                                    BindStack& binds) {
  if (!source) return {EINVAL};
  Descriptor place;
  if (const int error = open_for_input(directory, name, InputSide::place, place)) return {error};
  struct statfs from {};
  struct statfs over {};
  const auto read_flags = [&] {
    return ::fstatfs(source.get(), &from) == 0 && ::fstatfs(place.get(), &over) == 0 ? 0 : errno;
  };
  if (const int error = as_user(read_flags)) return {error};
  if (const int error = check_mounts_of_input(source.get())) return {error};
  const unsigned long flags = static_cast<unsigned long>(from.f_flags | over.f_flags) | ST_RDONLY;
  return {bind_restricted(source.get(), place.get(), flags, binds)};
}

// Unmounts only what this mounter has bound, and each bind only once.
protocol::FdMessage unbind(BindStack& binds) {
  if (binds.empty()) return {EINVAL};
  const Bind bind = std::move(binds.back());
  binds.pop_back();
  if (!is_topmost_mount(bind.id)) return {EBUSY};
  return {::umount2(proc_path_of(bind.place.get()).c_str(), MNT_DETACH) == 0 ? 0 : errno};
}

// The check and the mount use the same file descriptor, so a symlink or a rename between the two cannot
// redirect the mount.
protocol::FdMessage mount_over(int directory, const UserIdentity& user, ViewAccess access) {
  struct statfs file_system {};
  if (const int error = as_user([&] { return check_permission_to_cover(directory, file_system); }))
    return {error};

  Descriptor device(::open("/dev/fuse", O_RDWR | O_CLOEXEC));
  if (!device) return {errno};
  const std::string mount_point = proc_path_of(directory);
  const std::string options = "fd=" + std::to_string(device.get()) + ",user_id=" + std::to_string(user.uid) +
                              ",group_id=" + std::to_string(user.gid) + ",rootmode=40000," +
                              protocol::view_options +
                              (access == ViewAccess::everybody ? ",allow_other" : "");
  const unsigned long flags =
      MS_NOSUID | MS_NODEV | ((file_system.f_flags & ST_NOEXEC) != 0 ? int{MS_NOEXEC} : 0);
  if (::mount("canny", mount_point.c_str(), protocol::view_type, flags, options.c_str()) != 0) return {errno};
  return {0, std::move(device)};
}

[[noreturn]] void run_mounter(int channel, const UserIdentity& user, ViewAccess access) noexcept {
  // The real uid becomes the user's because access() checks the real uid, and AT_EACCESS is unreliable before
  // Linux 5.8. The saved uid stays root, which also keeps the user's debuggers from attaching.
  const bool is_ready = ::setgroups(user.groups.size(), user.groups.data()) == 0 &&
                        ::setresgid(user.gid, user.gid, user.gid) == 0 && ::setresuid(user.uid, 0, 0) == 0;
  BindStack binds;
  Descriptor source;
  Descriptor input_source;
  for (protocol::FdMessage request; is_ready && protocol::receive_fd_message(channel, request);) {
    const int directory = request.descriptor.get();
    protocol::FdMessage answer;
    if (request.number == protocol::bind_over_parent) {
      answer = bind_shared_directory(directory, binds);
    } else if (request.number == protocol::unbind) {
      answer = unbind(binds);
    } else if (request.number == protocol::set_bind_source) {
      answer = set_bind_source(std::move(request.descriptor), source);
    } else if (request.number == protocol::bind_source_over) {
      answer = bind_source_over(std::exchange(source, {}), directory, binds);
    } else if (request.number == protocol::set_input_source) {
      answer = set_input_source(directory, request.name.data(), input_source);
    } else if (request.number == protocol::bind_input_over) {
      answer = bind_input_over(std::exchange(input_source, {}), directory, request.name.data(), binds);
    } else {
      answer = mount_over(directory, user, access);
    }
    request.descriptor.reset();
    if (!protocol::send_fd_message(channel, answer.number, answer.descriptor.get())) break;
  }
  ::_exit(0);
}

// The mounter could outlive the job in two ways. The user could stop it with a signal, which its real uid
// allows, or some process could keep a copy of the socket. So it has this parent, which the user cannot
// signal because all its ids are root. The parent makes sure that the mounter ends with the task.
[[noreturn]] void run_mounter_parent(int socket, int task, const UserIdentity& user,
                                     ViewAccess access) noexcept {
  sigset_t all;
  ::sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, nullptr);
  ::prctl(PR_SET_NAME, "canny-mounter");
  const int channel = ::dup2(socket, 0);
  const int task_directory = ::dup2(task, 1);
  close_between(2, INT_MAX);
  const pid_t mounter = ::fork();
  if (mounter == 0) run_mounter(channel, user, access);
  ::close(channel);
  const timespec second{.tv_sec = 1};
  while (mounter > 0 && ::waitpid(mounter, nullptr, WNOHANG) == 0) {
    const bool task_lives = ::faccessat(task_directory, "stat", F_OK, 0) == 0;
    ::kill(mounter, task_lives ? SIGCONT : SIGKILL);
    ::sigtimedwait(&all, nullptr, &second);  // SIGCHLD ends the wait early.
  }
  ::_exit(0);
}

}  // namespace

Descriptor start_mounter(const UserIdentity& user, ViewAccess access) {
  require(::unshare(CLONE_NEWNS) == 0, "make a mount namespace");
  // With slave propagation, the view stays inside the namespace, and later mounts of an automounter still
  // come in.
  require(::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0, "isolate the job's mounts");

  std::array<int, 2> fds{};
  require(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds.data()) == 0, "make a socket");
  Descriptor ours(fds[0]);
  const Descriptor theirs(fds[1]);
  const Descriptor task(::open("/proc/self", O_PATH | O_DIRECTORY | O_CLOEXEC));
  require(static_cast<bool>(task), "watch the task");
  // Fork twice, so that the task does not inherit a child that it does not know about.
  const pid_t child = ::fork();
  require(child >= 0, "start the mounter");
  if (child == 0) {
    if (::fork() == 0) run_mounter_parent(theirs.get(), task.get(), user, access);
    ::_exit(0);
  }
  TEMP_FAILURE_RETRY(::waitpid(child, nullptr, 0));
  return ours;
}

}  // namespace canny::spank
