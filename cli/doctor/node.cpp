#include <fmt/core.h>
#include <linux/fuse.h>
#include <poll.h>

#include <cstring>

#include "cli/capture/capture.hpp"
#include "cli/doctor/probes.hpp"
#include "cli/job/system.hpp"
#include "cli/settings/spelling.hpp"
#include "cli/settings/values.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

// The kernel greets a new mount with the version of its protocol.
std::string protocol_of(const Descriptor& device) {
  constexpr int patience_ms = 5000;
  pollfd greeting{device.get(), POLLIN, 0};
  std::vector<char> request(2 * mib);
  if (::poll(&greeting, 1, patience_ms) != 1 || ::read(device.get(), request.data(), request.size()) <= 0) {
    throw Error(Failure::io, "a FUSE mount was made, but the kernel does not talk to it");
  }
  fuse_init_in init{};
  std::memcpy(&init, &request.at(sizeof(fuse_in_header)), sizeof init);
  return fmt::format("{}.{}", init.major, init.minor);
}

Finding probe_fuse(const Path& scratch) {
  try {
    const std::unique_ptr<Capture> capture = capture_at_side(scratch);
    return {"fuse", Health::ok, "fusermount3 mounts; protocol " + protocol_of(capture->take_device())};
  } catch (const Error& error) {
    const bool is_root = ::geteuid() == 0;
    return {"fuse", is_root ? Health::gap : Health::fail, error.what(),
            fmt::format("{} cannot use 'canny run' on this node; extract, cp and rm need no FUSE",
                        is_root ? "ordinary users" : "you"),
            "an administrator installs the package fuse3, loads the module fuse and gives /dev/fuse the mode "
            "666"};
  }
}

void try_to_enter(const Capture& capture) {
  const SocketPair sockets;
  const pid_t child = fork_quietly();
  if (child == 0) {
    const Obstacle obstacle = capture.enter();
    ::_exit(::write(sockets.theirs.get(), &obstacle, sizeof obstacle) > 0 ? 0 : 1);
  }
  Obstacle obstacle{EPERM, "make a namespace"};  // stands if a system call filter killed the child
  if (reap(child) == 0 && ::read(sockets.ours.get(), &obstacle, sizeof obstacle) < 0) obstacle.code = errno;
  if (obstacle.code != 0) throw explain(obstacle);
}

std::string namespace_remedy() {
  const auto is = [](const std::string& setting, const char* value) {
    return normal_spelling(read_whole_file("/proc/sys/" + setting)) == value;
  };
  std::string other = "lets this process make namespaces; a container may forbid that";
  if (is("user/max_user_namespaces", "0")) other = "raises the sysctl user.max_user_namespaces";
  if (is("kernel/unprivileged_userns_clone", "0"))
    other = "sets the sysctl kernel.unprivileged_userns_clone=1";
  if (is("kernel/apparmor_restrict_unprivileged_userns", "1"))
    other = "gives canny an AppArmor profile with 'userns'";
  return "use --capture=side, or Slurm's --canny-txn; or an administrator " + other;
}

Finding probe_namespaces(const Path& scratch) {
  try {
    try_to_enter(*capture_in_namespace(scratch, scratch));
    return {"namespaces", Health::ok, "a view can cover the target's own path"};
  } catch (const Error& error) {
    return {"namespaces", Health::gap, error.what(),
            "'canny run' works only with --capture=side, where the job must write to $CANNY_OUT",
            namespace_remedy()};
  }
}

}  // namespace

Findings probe_node(const Path& scratch) {
  Findings findings{probe_fuse(scratch)};
  if (findings.front().health != Health::fail) findings.push_back(probe_namespaces(scratch));
  return findings;
}

Finding probe_plugin() {
  // sbatch loads the plugins to list their options, and needs no controller for that.
  const ProgramResult help = run_program({"sbatch", "--help"});
  if (help.status == 127) return {"plugin", Health::ok, "not needed, since this node has no sbatch"};
  if (help.output.find("--canny-txn") != std::string::npos) {
    return {"plugin", Health::ok, "sbatch on this node takes --canny-txn"};
  }
  const std::vector<std::string> complaints = split(help.errors, '\n');
  if (help.status != 0) {
    return {
        "plugin", Health::gap, "sbatch fails" + (complaints.empty() ? "" : ": " + escape(complaints.back())),
        "there is no telling whether Slurm has the plugin", "run this on a node where 'sbatch --help' works"};
  }
  return {
      "plugin", Health::gap,
      "sbatch has no --canny-txn" + (complaints.empty() ? "" : "; it says: " + escape(complaints.front())),
      "a job script has to call 'canny run' itself, which needs a user namespace or --capture=side",
      "an administrator names spank_canny.so, built for this release of Slurm, in plugstack.conf"};
}

}  // namespace canny
