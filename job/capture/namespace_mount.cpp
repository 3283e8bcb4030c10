#include "job/capture/namespace_mount.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

#include <array>
#include <cerrno>
#include <string_view>
#include <utility>

#include "job/capture/mount_errors.hpp"
#include "job/process/proc_files.hpp"
#include "job/protocol/fd_message.hpp"
#include "job/protocol/mounter.hpp"
#include "job/text/parse.hpp"
#include "stagers/view/view.hpp"

namespace canny {
namespace {

bool write_proc_file(const char* path, std::string_view text) noexcept {
  const Descriptor file(::open(path, O_WRONLY | O_CLOEXEC));
  return file && ::write(file.get(), text.data(), text.size()) >= 0;
}

Descriptor open_fuse_device() noexcept { return Descriptor(::open("/dev/fuse", O_RDWR | O_CLOEXEC)); }

bool forbids_programs(const Path& directory) {
  struct statvfs status {};
  return ::statvfs(directory.c_str(), &status) == 0 && (status.f_flag & ST_NOEXEC) != 0;
}

ChildError enter_mount_namespace() noexcept {
  if (::unshare(CLONE_NEWNS) != 0) return {errno, "make a mount namespace"};
  // With slave propagation, our mount stays inside the namespace, and later mounts of an automounter still
  // come in.
  if (::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0) return {errno, "isolate its mounts"};
  return {};
}

ChildError enter_user_namespace(std::string_view uid_map, std::string_view gid_map) noexcept {
  if (::unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return {errno, "make a user namespace"};
  if (!write_proc_file("/proc/self/setgroups", "deny") || !write_proc_file("/proc/self/uid_map", uid_map) ||
      !write_proc_file("/proc/self/gid_map", gid_map)) {
    return {errno, "set up a user namespace"};
  }
  return {};
}

}  // namespace

bool has_mount_privilege() {
  return (parse_number(proc_status_field(::getpid(), "CapEff"), 16) & CAP_TO_MASK(CAP_SYS_ADMIN)) != 0;
}

JobNamespace::JobNamespace()
    : uid_map_(fmt::format("{0} {0} 1", ::geteuid())), gid_map_(fmt::format("{0} {0} 1", ::getegid())) {}

ChildError JobNamespace::enter() noexcept {
  if (is_entered_) return {};
  const ChildError error =
      is_privileged_ ? enter_mount_namespace() : enter_user_namespace(uid_map_, gid_map_);
  is_entered_ = error.code == 0;
  return error;
}

NamespaceMount::NamespaceMount(Path mount_point, Programs programs)
    : mount_point_(std::move(mount_point)), flags_(MS_NOSUID | MS_NODEV) {
  if (!open_fuse_device()) throw no_fuse_device_error(errno);
  require_mapped_ids();
  const bool is_root = is_privileged_ && ::geteuid() == 0;
  options_ = fmt::format("rootmode=40000,user_id={},group_id={},{}{}", ::geteuid(), ::getegid(),
                         view_mount_options, is_root ? ",allow_other" : "");
  if (programs == Programs::as_in_covered_directory && forbids_programs(mount_point_)) flags_ |= MS_NOEXEC;
}

ChildError NamespaceMount::enter(JobNamespace& job_namespace) const noexcept {
  if (const ChildError error = job_namespace.enter(); error.code != 0) return error;
  // The kernel accepts only a descriptor that was opened in the user namespace of the mount.
  const Descriptor device = open_fuse_device();
  if (!device) return {errno, "open /dev/fuse"};
  std::array<char, 256> options{};
  fmt::format_to_n(options.data(), options.size() - 1, "fd={},{}", device.get(), options_);
  if (::mount("canny", mount_point_.c_str(), protocol::view_type, flags_, options.data()) != 0)
    return {errno, "mount FUSE"};
  if (!protocol::send_fd_message(device_socket_.theirs.get(), 0, device.get()))
    return {errno, "pass on /dev/fuse"};
  return {};
}

Descriptor NamespaceMount::take_device() {
  protocol::FdMessage message;
  protocol::receive_fd_message(device_socket_.ours.get(), message);
  return std::move(message.descriptor);
}

NamespaceIds NamespaceMount::ids() const {
  const NamespaceIds& own = NamespaceIds::of_this_process();
  return is_privileged_ ? own : NamespaceIds{own.users.only(::geteuid()), own.groups.only(::getegid())};
}

}  // namespace canny
