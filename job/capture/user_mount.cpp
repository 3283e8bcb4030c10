#include "job/capture/user_mount.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <string>

#include "job/process/environment.hpp"
#include "job/process/local_socket.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/subprocess.hpp"
#include "job/protocol/fd_message.hpp"
#include "stagers/view/view.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

struct MountCommands {
  const char* directory;
  const char* mount_point;  // This is the directory itself, or a directory in it.
  bool uses_fusermount;
  ExecArray mount;
  ExecArray unmount;
  ExecArray environment;
};

bool succeeds(const ExecArray& command, const ExecArray& environment) noexcept {
  const pid_t child = ::fork();
  if (child == 0) {
    ::execvpe(command.first(), command.get(), environment.get());
    ::_exit(127);
  }
  return child > 0 && reap(child) == 0;
}

[[noreturn]] void run_unmounter(const MountCommands& commands, int device_socket, int errors,
                                int lifetime) noexcept {
  ::setsid();
  rename_process("job-janitor");
  ::dup2(errors, STDERR_FILENO);
  close_all_but({STDERR_FILENO, device_socket, lifetime});
  ::fcntl(device_socket, F_SETFD, 0);
  const bool made = ::mkdir(commands.directory, S_IRWXU) == 0;
  const int mkdir_error = errno;
  if (made) ::mkdir(commands.mount_point, S_IRWXU);
  protocol::send_fd_message(STDERR_FILENO, made ? 0 : mkdir_error, -1);
  const bool mounted = made && commands.uses_fusermount && succeeds(commands.mount, commands.environment);
  close_all_but({lifetime});

  char ignored = 0;
  while (::read(lifetime, &ignored, 1) > 0) {
  }
  if (mounted) succeeds(commands.unmount, commands.environment);
  if (made) {
    ::rmdir(commands.mount_point);
    ::rmdir(commands.directory);
  }
  ::_exit(0);
}

void warn_if_mount_will_stay() {
  if (::geteuid() == 0 || ::access("/etc/mtab", F_OK) == 0) return;
  log::warning(
      "/etc/mtab is missing, so fusermount3 will leave the view mounted; an administrator runs: "
      "ln -s ../proc/self/mounts /etc/mtab");
}

}  // namespace

UserMount::UserMount(const Path& parent, Kind kind) {
  const Path directory = resolve(parent) / ("canny-view-" + new_transaction_id());
  path_ = kind == Kind::for_all_users ? directory / "out" : directory;
  SocketPair device_socket;
  SocketPair errors;
  SocketPair lifetime;
  const std::string options = fmt::format("fsname=canny,subtype=canny,{}{}", view_mount_options,
                                          kind == Kind::for_all_users ? ",allow_other" : "");
  const MountCommands commands{
      directory.c_str(),
      path_.c_str(),
      kind != Kind::directory_only,
      ExecArray({"fusermount3", "-o", options, "--", path_.native()}),
      ExecArray({"fusermount3", "-u", "-z", "--", path_.native()}),
      ExecArray(environment_with({{"_FUSE_COMMFD", std::to_string(device_socket.theirs.get())}}))};
  unmounter_ = fork_with_signals_blocked();
  if (unmounter_ == 0)
    run_unmounter(commands, device_socket.theirs.get(), errors.theirs.get(), lifetime.theirs.get());
  lifetime_socket_ = std::move(lifetime.ours);
  device_socket.theirs.reset();
  errors.theirs.reset();

  protocol::FdMessage message{.number = EPIPE};
  protocol::receive_fd_message(errors.ours.get(), message);
  if (message.number != 0) {
    release();
    throw IoError(message.number, "make the mount point", directory.native());
  }
  if (kind == Kind::directory_only) return;
  protocol::receive_fd_message(device_socket.ours.get(), message);
  device_ = std::move(message.descriptor);
  if (device_) {
    warn_if_mount_will_stay();
    return;
  }

  std::string error_text = read_all(errors.ours.get());
  release();
  if (error_text.ends_with('\n')) error_text.pop_back();
  if (error_text.empty()) error_text = "fusermount3 is not installed";
  throw Error(ErrorKind::io, escape(error_text));
}

UserMount::~UserMount() { release(); }

void UserMount::release() noexcept {
  // close() would not be enough, because children that were forked in the meantime may hold a copy of the
  // socket.
  ::shutdown(lifetime_socket_.get(), SHUT_RDWR);
  reap(unmounter_);
}

}  // namespace canny
