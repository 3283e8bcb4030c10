#include "job/capture/capture.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <optional>
#include <string>
#include <string_view>

#include "job/capture/mount_errors.hpp"
#include "job/capture/namespace_mount.hpp"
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
constexpr const char* old_kernel_hint =
    "under the plugin, local capture needs Linux 5.2 or later; use --canny-capture=view";

// Returns why fusermount3 cannot mount, or an empty string if it can.
std::string try_fusermount(const Path& scratch) {
  try {
    const UserMount mount(scratch, UserMount::Kind::for_owner);
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

// Mounts without fusermount3. The mount point is the target, or else a new directory in scratch.
class NamespaceCapture final : public Capture {
 public:
  NamespaceCapture(const std::optional<Path>& target, const Path& scratch) : scratch_(scratch) {
    using Programs = NamespaceMount::Programs;
    out_ = target ? *target : side_.emplace(scratch, UserMount::Kind::directory_only).path();
    mount_.emplace(out_, target ? Programs::as_in_covered_directory : Programs::allowed);
  }

  [[nodiscard]] ChildError enter(JobNamespace& job_namespace) const noexcept override {
    return mount_->enter(job_namespace);
  }
  [[nodiscard]] Descriptor take_device() override { return mount_->take_device(); }
  [[nodiscard]] NamespaceIds ids() const override { return mount_->ids(); }
  [[nodiscard]] Error explain(const ChildError& error) const override {
    return namespace_error(error, try_fusermount(scratch_));
  }
  [[nodiscard]] const char* method() const override { return "canny mounts in a namespace of its own"; }

 private:
  const Path scratch_;
  std::optional<UserMount> side_;
  std::optional<NamespaceMount> mount_;
};

// Mounts FUSE outside the job's user namespace, and then binds that mount over the target inside it. Such a
// mount knows all users and groups, so it needs no substitutes for them.
class UserCapture final : public Capture {
 public:
  UserCapture(const Path& target, const Path& scratch)
      : outside_(std::in_place, scratch, UserMount::Kind::for_owner) {
    out_ = target;
    source_ = outside_->path();
    device_ = outside_->take_device();
  }

  [[nodiscard]] ChildError enter(JobNamespace& job_namespace) const noexcept override {
    if (const ChildError error = job_namespace.enter(); error.code != 0) return error;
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
};

class SideCapture final : public Capture {
 public:
  explicit SideCapture(const Path& scratch) : mount_(scratch, UserMount::Kind::for_owner) {
    out_ = mount_.path();
    device_ = mount_.take_device();
  }

 private:
  UserMount mount_;
};

// Root's job may drop its privileges, so its mount admits all users. A directory that only root can enter
// keeps out the users outside the job. In the job's own mount namespace, an open directory covers that one.
class RootSideCapture final : public Capture {
 public:
  explicit RootSideCapture(const Path& scratch)
      : mount_(scratch, UserMount::Kind::for_all_users), guard_(mount_.path().parent_path()) {
    out_ = mount_.path();
    device_ = mount_.take_device();
  }

  [[nodiscard]] ChildError enter(JobNamespace& job_namespace) const noexcept override {
    // Side capture must work without namespaces. Only root can then reach the view by its path.
    if (!job_namespace.is_privileged() || job_namespace.enter().code != 0) return {};
    const Descriptor view(::open(out_.c_str(), O_PATH | O_CLOEXEC));
    std::array<char, 32> source{};
    fmt::format_to_n(source.data(), source.size() - 1, "/proc/self/fd/{}", view.get());
    if (!view || ::mount("tmpfs", guard_.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") != 0) return {};
    if (::mkdir(out_.c_str(), S_IRWXU) != 0 ||
        ::mount(source.data(), out_.c_str(), nullptr, MS_BIND, nullptr) != 0) {
      ::umount2(guard_.c_str(), MNT_DETACH);
    }
    return {};
  }

 private:
  UserMount mount_;
  const Path guard_;
};

// Returns null if fusermount3 is missing or cannot mount, as in most user namespaces.
template <class Kind, class... Arguments>
std::unique_ptr<Capture> through_fusermount(const Arguments&... arguments) {
  try {
    return std::make_unique<Kind>(arguments...);
  } catch (const Error& error) {
    log::debug("mounting without fusermount3: {}", error.what());
    return nullptr;
  }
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
  BindingCapture(const Path& target, protocol::MounterRequest request, int directory, int mounter)
      : mounter_(mounter) {
    out_ = target;
    const protocol::FdMessage answer = ask_mounter(mounter, request, directory);
    if (answer.number != 0)
      throw IoError(answer.number, "put the staging directory over", target.native(),
                    hint_for(answer, answer.number == ENOSYS ? old_kernel_hint : permission_hint));
  }

  // A rollback may have to remove the target, and it cannot remove a mount point.
  ~BindingCapture() override { ask_mounter(mounter_, protocol::unbind, -1); }

 private:
  const int mounter_;
};

class OwnedDirectory : Immovable {
 public:
  explicit OwnedDirectory(Path path) : path_(std::move(path)) {
    if (::mkdir(path_.c_str(), S_IRWXU) != 0) throw IoError(errno, "make the mount point", path_.native());
  }
  ~OwnedDirectory() { ::rmdir(path_.c_str()); }

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] Descriptor open() const {
    Descriptor directory(::open(path_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!directory) throw IoError(errno, "open", path_.native());
    return directory;
  }

 private:
  const Path path_;
};

// This is for a node where fusermount3 does not work, and the mounter never unmounts a view. But it undoes
// its own binds, with all that is mounted below them. So the view lies in a bind, and its mount point can be
// removed.
class MounterSideCapture final : public Capture {
 public:
  MounterSideCapture(const Path& scratch, int mounter)
      : top_(scratch, UserMount::Kind::directory_only),
        source_(top_.path() / "bound"),
        mount_point_(source_.path() / "out"),
        bind_(top_.path(), protocol::bind_over_parent, source_.open().get(), mounter),
        view_(top_.path() / "out", mounter) {
    out_ = view_.out();
    device_ = view_.take_device();
  }

 private:
  UserMount top_;
  OwnedDirectory source_;
  OwnedDirectory mount_point_;
  BindingCapture bind_;
  MounterCapture view_;
};

}  // namespace

void Capture::close_device_in_child() const noexcept {
  if (device_) ::close(device_.get());
}

Error Capture::explain(const ChildError& error) const { return namespace_error(error, {}); }

std::unique_ptr<Capture> capture_in_namespace(const Path& target, const Path& scratch) {
  if (!has_mount_privilege()) {
    if (auto capture = through_fusermount<UserCapture>(target, scratch)) return capture;
  }
  return std::make_unique<NamespaceCapture>(target, scratch);
}

std::unique_ptr<Capture> capture_at_side(const Path& scratch, int mounter) {
  auto capture = ::geteuid() == 0 ? through_fusermount<RootSideCapture>(scratch)
                                  : through_fusermount<SideCapture>(scratch);
  if (capture) return capture;
  if (mounter >= 0) return std::make_unique<MounterSideCapture>(scratch, mounter);
  return std::make_unique<NamespaceCapture>(std::nullopt, scratch);
}

std::unique_ptr<Capture> capture_by_mounter(const Path& target, int mounter) {
  return std::make_unique<MounterCapture>(target, mounter);
}

std::unique_ptr<Capture> capture_by_binding(const Path& target, int shared_directory, int mounter) {
  return std::make_unique<BindingCapture>(target, protocol::bind_over_parent, shared_directory, mounter);
}

std::unique_ptr<Capture> capture_by_binding_local(const Path& target, int local_directory, int mounter) {
  const protocol::FdMessage answer = ask_mounter(mounter, protocol::set_bind_source, local_directory);
  if (answer.number != 0) {
    throw IoError(answer.number, "bind a directory in scratch over", target.native(),
                  answer.number == EPERM
                      ? "the plugin binds nothing from a FUSE file system; name a local disk "
                        "with --canny-scratch=DIR, or use --canny-capture=view"
                      : hint_for(answer, "use --canny-capture=view"));
  }
  const Descriptor directory(::open(target.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!directory) throw IoError(errno, "open", target.native());
  return std::make_unique<BindingCapture>(target, protocol::bind_source_over, directory.get(), mounter);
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

}  // namespace canny
