#include "job/capture/local_capture.hpp"

#include <fmt/core.h>
#include <sys/mount.h>

#include <cerrno>

#include "job/capture/mount_errors.hpp"
#include "job/capture/mount_table.hpp"
#include "job/capture/namespace_mount.hpp"
#include "job/process/local_socket.hpp"
#include "job/process/subprocess.hpp"
#include "job/protocol/mounter.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

class BindCapture final : public Capture {
 public:
  BindCapture(const Path& target, Path local_directory)
      : source_(std::move(local_directory)),
        flags_(protocol::restricted_bind_flags(mount_flags_of(source_) | mount_flags_of(target))) {
    out_ = target;
  }

  [[nodiscard]] ChildError enter(JobNamespace& job_namespace) const noexcept override {
    if (const ChildError error = job_namespace.enter(); error.code != 0) return error;
    if (::mount(source_.c_str(), out_.c_str(), nullptr, MS_BIND, nullptr) != 0 ||
        ::mount(nullptr, out_.c_str(), nullptr, flags_, nullptr) != 0)
      return {errno, "bind a directory"};
    return {};
  }

  [[nodiscard]] Error explain(const ChildError& error) const override {
    return {ErrorKind::io, fmt::format("cannot {}: {}", error.action, reason_of(error))};
  }

 private:
  const Path source_;
  const unsigned long flags_;
};

class NoMount final : public Capture {
 public:
  explicit NoMount(const Path& local_directory) { out_ = local_directory; }
};

}  // namespace

std::unique_ptr<Capture> bind_in_namespace(const Path& target, const Path& local_directory) {
  return std::make_unique<BindCapture>(target, local_directory);
}

ChildError try_in_child(const Capture& capture) {
  JobNamespace job_namespace;
  SocketPair sockets;
  const pid_t child = fork_with_signals_blocked();
  if (child == 0) {
    const ChildError error = capture.enter(job_namespace);
    ::_exit(::write(sockets.theirs.get(), &error, sizeof error) > 0 ? 0 : 1);
  }
  sockets.theirs.reset();
  // This value remains if a system call filter killed the child.
  ChildError error{EPERM, "make a namespace"};
  if (TEMP_FAILURE_RETRY(::read(sockets.ours.get(), &error, sizeof error)) < 0) error.code = errno;
  reap(child);
  return error;
}

std::unique_ptr<Capture> capture_without_mount(const Path& local_directory) {
  return std::make_unique<NoMount>(local_directory);
}

std::unique_ptr<Capture> capture_locally(const Path& target, const Path& local_directory) {
  std::unique_ptr<Capture> capture = bind_in_namespace(target, local_directory);
  const ChildError error = try_in_child(*capture);
  if (error.code == 0) return capture;
  log::warning(
      "{}; so the job starts in $CANNY_OUT, and what it writes to {} by that path bypasses the transaction",
      capture->explain(error).what(), escape(target.native()));
  return capture_without_mount(local_directory);
}

}  // namespace canny
