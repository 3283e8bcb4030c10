#include <fmt/core.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sys/socket.h>

#include <cstring>

#include "cli/doctor/probes.hpp"
#include "job/capture/capture.hpp"
#include "job/capture/local_capture.hpp"
#include "job/capture/mount_errors.hpp"
#include "job/capture/namespace_mount.hpp"
#include "job/process/local_socket.hpp"
#include "job/process/subprocess.hpp"
#include "job/text/parse.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

// The kernel's first request to a new mount is FUSE_INIT, which contains the version of its protocol.
std::string protocol_of(const Descriptor& device) {
  constexpr int timeout_ms = 5000;
  pollfd init_request{device.get(), POLLIN, 0};
  std::vector<char> request(2 * mib);
  if (::poll(&init_request, 1, timeout_ms) != 1 ||
      ::read(device.get(), request.data(), request.size()) <= 0) {
    throw Error(ErrorKind::io, "a FUSE mount was made, but the kernel does not talk to it");
  }
  fuse_init_in init{};
  std::memcpy(&init, &request.at(sizeof(fuse_in_header)), sizeof init);
  return fmt::format("{}.{}", init.major, init.minor);
}

// Enters the capture in a child process, and returns the version of the FUSE protocol. A mount may exist only
// in the child's namespace, so the child stays until the version is known.
std::string try_to_enter(Capture& capture) {
  JobNamespace job_namespace;
  SocketPair sockets;
  const pid_t child = fork_with_signals_blocked();
  if (child == 0) {
    sockets.ours.reset();
    const ChildError child_error = capture.enter(job_namespace);
    char nothing = 0;
    const bool was_heard = ::write(sockets.theirs.get(), &child_error, sizeof child_error) > 0 &&
                           ::read(sockets.theirs.get(), &nothing, 1) == 0;
    ::_exit(was_heard ? 0 : 1);
  }
  sockets.theirs.reset();
  const ScopeExit end_child([&] {
    ::shutdown(sockets.ours.get(), SHUT_RDWR);
    reap(child);
  });
  // This value remains if a system call filter killed the child.
  ChildError child_error{EPERM, "make a namespace"};
  if (::read(sockets.ours.get(), &child_error, sizeof child_error) < 0) child_error.code = errno;
  if (child_error.code != 0) throw capture.explain(child_error);
  return protocol_of(capture.take_device());
}

// Side capture needs the least, so no view can work where it fails.
ProbeResult probe_fuse(const Path& scratch) {
  try {
    const std::unique_ptr<Capture> capture = capture_at_side(scratch);
    return {"fuse", ProbeStatus::ok,
            fmt::format("{}; protocol {}", capture->method(), try_to_enter(*capture))};
  } catch (const Error& error) {
    const bool lacks_fuse = error.hint().empty() || error.hint() == no_fuse_hint;
    return {"fuse", ProbeStatus::fail, error.what(),
            "'canny run' works only with --capture=local; extract, cp and rm need no FUSE",
            lacks_fuse ? "an administrator installs the package fuse3, loads the module fuse and gives "
                         "/dev/fuse the mode 666"
                       : error.hint()};
  }
}

ProbeResult probe_namespaces(const Path& scratch) {
  try {
    try_to_enter(*capture_in_namespace(scratch, scratch));
    return {"namespaces", ProbeStatus::ok, "a view can cover the target's own path"};
  } catch (const Error& error) {
    return {"namespaces", ProbeStatus::gap, error.what(),
            "'canny run' works only with --capture=side, where the job must write to $CANNY_OUT",
            "use --capture=side, or Slurm's --canny-txn; or " + namespace_remedy()};
  }
}

// Local capture is a choice, so no result counts as a gap.
ProbeResult probe_local_capture(const Path& scratch, bool has_fuse) {
  const bool can_bind = try_in_child(*bind_in_namespace(scratch, scratch)).code == 0;
  return {"local-capture", ProbeStatus::ok,
          fmt::format(
              "--capture=local {}, if scratch has room for its output and a copy of the target; {}",
              has_fuse ? "speeds up a job that makes many files or small writes" : "runs a job without FUSE",
              can_bind ? "the job can use the target's own path"
                       : "the job must write to $CANNY_OUT, unless Slurm's --canny-txn starts it")};
}

}  // namespace

ProbeResults probe_node(const Path& scratch) {
  ProbeResults results{probe_fuse(scratch)};
  const bool has_fuse = results.front().status != ProbeStatus::fail;
  if (has_fuse) results.push_back(probe_namespaces(scratch));
  results.push_back(probe_local_capture(scratch, has_fuse));
  return results;
}

ProbeResult probe_plugin() {
  // sbatch loads the plugins in order to list their options, and does not need the controller for that.
  const ProgramResult help = run_program({"sbatch", "--help"});
  if (help.status == 127) return {"plugin", ProbeStatus::ok, "not needed, since this node has no sbatch"};
  if (help.output.find("--canny-txn") != std::string::npos) {
    return {"plugin", ProbeStatus::ok, "sbatch on this node takes --canny-txn"};
  }
  const std::vector<std::string> error_lines = split(help.errors, '\n');
  if (help.status != 0) {
    return {"plugin", ProbeStatus::gap,
            "sbatch fails" + (error_lines.empty() ? "" : ": " + escape(error_lines.back())),
            "there is no telling whether Slurm has the plugin",
            "run this on a node where 'sbatch --help' works"};
  }
  return {
      "plugin", ProbeStatus::gap,
      "sbatch has no --canny-txn" + (error_lines.empty() ? "" : "; it says: " + escape(error_lines.front())),
      "a job script has to call 'canny run' itself, which needs a user namespace or --capture=side",
      "an administrator names spank_canny.so, built for this release of Slurm, in plugstack.conf"};
}

}  // namespace canny
