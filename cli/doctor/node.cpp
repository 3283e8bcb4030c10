#include <fmt/core.h>
#include <linux/fuse.h>
#include <poll.h>

#include <cstring>

#include "cli/doctor/probes.hpp"
#include "cli/settings/spelling.hpp"
#include "job/capture/capture.hpp"
#include "job/process/local_socket.hpp"
#include "job/process/proc_files.hpp"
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

ProbeResult probe_fuse(const Path& scratch) {
  try {
    const std::unique_ptr<Capture> capture = capture_at_side(scratch);
    return {"fuse", ProbeStatus::ok, "fusermount3 mounts; protocol " + protocol_of(capture->take_device())};
  } catch (const Error& error) {
    const bool is_root = ::geteuid() == 0;
    return {"fuse", is_root ? ProbeStatus::gap : ProbeStatus::fail, error.what(),
            fmt::format("{} cannot use 'canny run' on this node; extract, cp and rm need no FUSE",
                        is_root ? "ordinary users" : "you"),
            "an administrator installs the package fuse3, loads the module fuse and gives /dev/fuse the mode "
            "666"};
  }
}

void try_to_enter(const Capture& capture) {
  const SocketPair sockets;
  const pid_t child = fork_with_signals_blocked();
  if (child == 0) {
    const ChildError child_error = capture.enter();
    ::_exit(::write(sockets.theirs.get(), &child_error, sizeof child_error) > 0 ? 0 : 1);
  }
  // This value remains if a system call filter killed the child.
  ChildError child_error{EPERM, "make a namespace"};
  if (reap(child) == 0 && ::read(sockets.ours.get(), &child_error, sizeof child_error) < 0)
    child_error.code = errno;
  if (child_error.code != 0) throw capture_error(child_error);
}

std::string namespace_remedy() {
  const auto is = [](const std::string& setting, const char* value) {
    return normalize_spelling(read_whole_file("/proc/sys/" + setting)) == value;
  };
  std::string other = "lets this process make namespaces; a container may forbid that";
  if (is("user/max_user_namespaces", "0")) other = "raises the sysctl user.max_user_namespaces";
  if (is("kernel/unprivileged_userns_clone", "0"))
    other = "sets the sysctl kernel.unprivileged_userns_clone=1";
  if (is("kernel/apparmor_restrict_unprivileged_userns", "1"))
    other = "gives canny an AppArmor profile with 'userns'";
  return "use --capture=side, or Slurm's --canny-txn; or an administrator " + other;
}

ProbeResult probe_namespaces(const Path& scratch) {
  try {
    try_to_enter(*capture_in_namespace(scratch, scratch));
    return {"namespaces", ProbeStatus::ok, "a view can cover the target's own path"};
  } catch (const Error& error) {
    return {"namespaces", ProbeStatus::gap, error.what(),
            "'canny run' works only with --capture=side, where the job must write to $CANNY_OUT",
            namespace_remedy()};
  }
}

}  // namespace

ProbeResults probe_node(const Path& scratch) {
  ProbeResults results{probe_fuse(scratch)};
  if (results.front().status != ProbeStatus::fail) results.push_back(probe_namespaces(scratch));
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
