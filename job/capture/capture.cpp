#include "job/capture/capture.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <cerrno>
#include <optional>
#include <string>
#include <string_view>

#include "job/capture/user_mount.hpp"
#include "job/process/subprocess.hpp"
#include "job/protocol/fd_message.hpp"
#include "job/protocol/mounter.hpp"
#include "stagers/view/view.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

static_assert(std::string_view(view_mount_options) == protocol::view_options);

constexpr const char* permission_hint =
    "the target must be a directory that you may write to, and your own if it is sticky like /tmp";

class RootCapture final : public Capture {
 public:
  explicit RootCapture(const Path& target) {
    out_ = target;
    device_.reset(::open("/dev/fuse", O_RDWR | O_CLOEXEC));
    if (!device_) throw IoError(errno, "open", "/dev/fuse", no_fuse_hint);
    options_ = fmt::format("fd={},rootmode=40000,user_id={},group_id={},{}", device_.get(), ::geteuid(),
                           ::getegid(), view_mount_options);
  }

  [[nodiscard]] ChildError enter() const noexcept override {
    if (::unshare(CLONE_NEWNS) != 0) return {errno, "make a mount namespace"};
    // With slave propagation, our mount stays inside the namespace, and later mounts of an automounter still
    // come in.
    if (::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0) return {errno, "isolate its mounts"};
    if (::mount("canny", out_.c_str(), protocol::view_type, MS_NOSUID | MS_NODEV, options_.c_str()) != 0) {
      return {errno, "mount FUSE"};
    }
    return {};
  }

 private:
  std::string options_;
};

bool write_proc_file(const char* path, std::string_view text) noexcept {
  const Descriptor file(::open(path, O_WRONLY | O_CLOEXEC));
  return file && ::write(file.get(), text.data(), text.size()) >= 0;
}

// A FUSE mount made inside a user namespace would refuse directories that have other owners or groups. So
// this class mounts FUSE outside the namespace, and then binds that mount over the target inside it.
class UserCapture final : public Capture {
 public:
  UserCapture(const Path& target, const Path& scratch) : outside_(std::in_place, scratch) {
    out_ = target;
    source_ = outside_->path();
    device_ = outside_->take_device();
  }

  [[nodiscard]] ChildError enter() const noexcept override {
    if (::unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return {errno, "make a user namespace"};
    if (!write_proc_file("/proc/self/setgroups", "deny") ||
        !write_proc_file("/proc/self/uid_map", uid_map_) ||
        !write_proc_file("/proc/self/gid_map", gid_map_)) {
      return {errno, "set up a user namespace"};
    }
    if (::mount(source_.c_str(), out_.c_str(), nullptr, MS_BIND, nullptr) != 0) {
      return {errno, "mount in a user namespace"};
    }
    return {};
  }

  [[nodiscard]] Descriptor take_device() override {
    outside_.reset();
    return Capture::take_device();
  }

 private:
  std::optional<UserMount> outside_;
  Path source_;
  std::string uid_map_ = fmt::format("{0} {0} 1", ::geteuid());
  std::string gid_map_ = fmt::format("{0} {0} 1", ::getegid());
};

class SideCapture final : public Capture {
 public:
  explicit SideCapture(const Path& scratch) : mount_(scratch) {
    out_ = mount_.path();
    device_ = mount_.take_device();
  }

 private:
  UserMount mount_;
};

// The number in the result is EPIPE if the mounter does not answer.
protocol::FdMessage ask_mounter(int mounter, protocol::MounterRequest request, int directory) {
  protocol::FdMessage answer{.number = EPIPE};
  if (protocol::send_fd_message(mounter, request, directory)) protocol::receive_fd_message(mounter, answer);
  return answer;
}

const char* hint_for(const protocol::FdMessage& answer, const char* otherwise) {
  if (answer.number == EPIPE)
    return "the plugin's mounter was killed, or could not start; submit the job again";
  return answer.number == EACCES || answer.number == EPERM ? permission_hint : otherwise;
}

class MounterCapture final : public Capture {
 public:
  MounterCapture(const Path& target, int mounter) {
    out_ = target;
    const Descriptor directory(::open(target.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!directory) throw IoError(errno, "open", target.native());
    protocol::FdMessage answer = ask_mounter(mounter, protocol::mount_view, directory.get());
    if (!answer.descriptor)
      throw IoError(answer.number, "put the view over", target.native(), hint_for(answer, no_fuse_hint));
    device_ = std::move(answer.descriptor);
  }

  // The mount would disappear with the namespace. But a rollback may have to remove the target before that,
  // and it cannot remove a mount point.
  ~MounterCapture() override {
    try {
      const ProgramResult result = run_program({"fusermount3", "-u", "-z", "--", out_.native()});
      if (result.status != 0) log::debug("cannot unmount the view: {}", escape(result.errors));
    } catch (const std::exception& error) {
      log::debug("{}", error.what());
    }
  }
};

class BindingCapture final : public Capture {
 public:
  BindingCapture(const Path& target, int shared_directory, int mounter) : mounter_(mounter) {
    out_ = target;
    const protocol::FdMessage answer = ask_mounter(mounter, protocol::bind_over_parent, shared_directory);
    if (answer.number != 0)
      throw IoError(answer.number, "put the staging directory over", target.native(),
                    hint_for(answer, permission_hint));
  }

  // A rollback may have to remove the target, and it cannot remove a mount point.
  ~BindingCapture() override { ask_mounter(mounter_, protocol::unbind, -1); }

 private:
  const int mounter_;
};

}  // namespace

std::unique_ptr<Capture> capture_in_namespace(const Path& target, const Path& scratch) {
  if (::geteuid() == 0) return std::make_unique<RootCapture>(target);
  return std::make_unique<UserCapture>(target, scratch);
}

std::unique_ptr<Capture> capture_at_side(const Path& scratch) {
  return std::make_unique<SideCapture>(scratch);
}

std::unique_ptr<Capture> capture_by_mounter(const Path& target, int mounter) {
  return std::make_unique<MounterCapture>(target, mounter);
}

std::unique_ptr<Capture> capture_by_binding(const Path& target, int shared_directory, int mounter) {
  return std::make_unique<BindingCapture>(target, shared_directory, mounter);
}

void check_can_mount_over(const Path& target) {
  struct stat status {};
  if (::access(target.c_str(), W_OK | X_OK) != 0 || ::stat(target.c_str(), &status) != 0) {
    throw IoError(errno, "write to", target.native());
  }
  if ((status.st_mode & S_ISVTX) != 0 && status.st_uid != ::getuid()) {
    throw IoError(EPERM, "put the view over", target.native());
  }
}

Error capture_error(const ChildError& child_error) {
  // Here ENOSPC means that the limit on namespaces is reached, so "No space left on device" would mislead.
  const std::string reason =
      child_error.code == ENOSPC ? "this node allows no more of them" : describe_errno(child_error.code);
  return {ErrorKind::io, fmt::format("cannot {} for the job's view: {}", child_error.action, reason),
          "use --capture=side and write to $CANNY_OUT, or the Slurm plugin's --canny-txn; or write to a "
          "local directory and publish it with `canny cp --move`"};
}

}  // namespace canny
