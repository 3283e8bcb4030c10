#include "job/capture/mount_errors.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>

#include "job/capture/namespace_mount.hpp"
#include "job/process/proc_files.hpp"

namespace canny {
namespace {

constexpr const char* copy_hint = "write to a local directory and publish it with `canny cp --move`";

// Where setuid has no effect, the words of fusermount3 would blame FUSE.
std::string why_fusermount_fails(const std::string& its_words) {
  if (::geteuid() == 0) return has_mount_privilege() ? its_words : "root lacks CAP_SYS_ADMIN here";
  if (::prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) return "no_new_privs keeps setuid programs from working";
  if (!NamespaceIds::of_this_process().users.contains(0))
    return "setuid programs do not work in this user namespace";
  return its_words;
}

}  // namespace

Error no_fuse_device_error(int code) {
  return {ErrorKind::io, "cannot mount the job's view: cannot open /dev/fuse: " + describe_errno(code),
          no_fuse_hint};
}

void require_mapped_ids() {
  const NamespaceIds& ids = NamespaceIds::of_this_process();
  const bool has_user = ids.users.contains(::geteuid());
  if (has_user && ids.groups.contains(::getegid())) return;
  throw Error(ErrorKind::io,
              fmt::format("cannot mount the job's view: your {} has no id in this user namespace",
                          has_user ? "group" : "user"),
              fmt::format("map both your user and your group, as `unshare --map-current-user` does; or {}",
                          copy_hint));
}

// Here ENOSPC means that the limit on namespaces is reached, so "No space left on device" would mislead.
std::string reason_of(const ChildError& child_error) {
  return child_error.code == ENOSPC ? "this node allows no more of them" : describe_errno(child_error.code);
}

Error namespace_error(const ChildError& child_error, const std::string& fusermount_failure) {
  const std::string message =
      fmt::format("cannot {} for the job's view: {}", child_error.action, reason_of(child_error));
  if (fusermount_failure.empty()) {
    return {
        ErrorKind::io, message,
        fmt::format("use --capture=side and write to $CANNY_OUT, or the Slurm plugin's --canny-txn; or {}",
                    copy_hint)};
  }
  return {ErrorKind::io,
          fmt::format("{}; fusermount3 cannot mount it either: {}", message,
                      why_fusermount_fails(fusermount_failure)),
          fmt::format("{}; or {}", copy_hint, namespace_remedy())};
}

std::string namespace_remedy() {
  const auto is = [](const std::string& setting, const std::string& value) {
    return read_whole_file("/proc/sys/" + setting) == value + "\n";
  };
  std::string action = "lets this process make namespaces, which a container or a chroot may forbid";
  if (::geteuid() == 0 && !has_mount_privilege())
    action = "gives root CAP_SYS_ADMIN, or starts canny as another user";
  if (is("user/max_mnt_namespaces", "0")) action = "raises the sysctl user.max_mnt_namespaces";
  if (is("user/max_user_namespaces", "0")) action = "raises the sysctl user.max_user_namespaces";
  if (is("kernel/unprivileged_userns_clone", "0"))
    action = "sets the sysctl kernel.unprivileged_userns_clone=1";
  if (is("kernel/apparmor_restrict_unprivileged_userns", "1"))
    action = "gives canny an AppArmor profile with 'userns'";
  return "an administrator " + action;
}

}  // namespace canny
