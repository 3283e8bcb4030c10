#include "cli/capture/user_mount.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <string>

#include "cli/job/keeper.hpp"
#include "cli/job/system.hpp"
#include "spank-plugin/handover.hpp"
#include "stagers/view/view.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

struct Chores {
  const char* directory;
  ExecList mount;
  ExecList unmount;
  ExecList environment;
};

bool succeeds(const ExecList& command, const ExecList& environment) noexcept {
  const pid_t child = ::fork();
  if (child == 0) {
    ::execvpe(command.first(), command.get(), environment.get());
    ::_exit(127);
  }
  return child > 0 && reap(child) == 0;
}

[[noreturn]] void be_janitor(const Chores& chores, int handover, int errors, int leash) noexcept {
  ::setsid();
  rename_process("job-janitor");
  ::dup2(errors, STDERR_FILENO);
  close_all_but({STDERR_FILENO, handover, leash});
  ::fcntl(handover, F_SETFD, 0);
  const bool made = ::mkdir(chores.directory, S_IRWXU) == 0;
  const bool mounted = made && succeeds(chores.mount, chores.environment);
  close_all_but({leash});

  char ignored = 0;
  while (::read(leash, &ignored, 1) > 0) {
  }
  if (mounted) succeeds(chores.unmount, chores.environment);
  if (made) ::rmdir(chores.directory);
  ::_exit(0);
}

}  // namespace

UserMount::UserMount(const Path& parent) : path_(resolve(parent) / ("canny-view-" + new_transaction_id())) {
  if (::geteuid() != 0 && ::access("/etc/mtab", F_OK) != 0) {
    log::warning(
        "/etc/mtab is missing, so fusermount3 will leave the view mounted; an administrator runs: "
        "ln -s ../proc/self/mounts /etc/mtab");
  }
  SocketPair handover;
  SocketPair errors;
  SocketPair leash;
  const std::string options = fmt::format("fsname=canny,subtype=canny,{}", view_mount_options);
  const Chores chores{path_.c_str(), ExecList({"fusermount3", "-o", options, "--", path_.native()}),
                      ExecList({"fusermount3", "-u", "-z", "--", path_.native()}),
                      ExecList(environment_with({{"_FUSE_COMMFD", std::to_string(handover.theirs.get())}}))};
  janitor_ = fork_quietly();
  if (janitor_ == 0) be_janitor(chores, handover.theirs.get(), errors.theirs.get(), leash.theirs.get());
  leash_ = std::move(leash.ours);
  handover.theirs.reset();
  errors.theirs.reset();

  Parcel parcel;
  receive_parcel(handover.ours.get(), parcel);
  device_ = std::move(parcel.descriptor);
  if (device_) return;

  std::string complaint = read_all(errors.ours.get());
  release();
  if (complaint.ends_with('\n')) complaint.pop_back();
  if (complaint.empty()) complaint = "fusermount3 is not installed";
  throw Error(Failure::io, fmt::format("cannot mount the job's view: {}", escape(complaint)), no_fuse_hint);
}

UserMount::~UserMount() { release(); }

void UserMount::release() noexcept {
  // Children that have been forked since may hold a copy, which close() alone would wait for.
  ::shutdown(leash_.get(), SHUT_RDWR);
  reap(janitor_);
}

}  // namespace canny
