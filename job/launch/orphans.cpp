#include "job/launch/orphans.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/filesystem/operations.hpp>
#include <csignal>
#include <vector>

#include "job/process/descendants.hpp"
#include "job/process/environment.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/proc_ids.hpp"
#include "txn/base/basics.hpp"

namespace canny {
namespace {

std::vector<pid_t> children_of(pid_t parent) {
  std::array<pid_t, 8192> buffer{};
  const std::span<pid_t> children = list_children(parent, buffer);
  return {children.begin(), children.end()};
}

Path stdin_of(pid_t process) {
  boost::system::error_code gone;
  return boost::filesystem::read_symlink(fmt::format("/proc/{}/fd/0", pid_in_proc(process)), gone);
}

bool handles_sigterm(pid_t process) { return has_signal_in_mask(process, "SigCgt", SIGTERM); }

bool is_filter(pid_t process) {
  const Path input = stdin_of(process);
  return input.native().starts_with("pipe:") && input != stdin_of(::getpid()) && !handles_sigterm(process) &&
         children_of(process).empty();
}

}  // namespace

SignalledOrphans terminate_orphans(pid_t subreaper, std::span<const pid_t> signalled_groups) {
  SignalledOrphans result;
  const bool is_in_allocation = environment_value("SLURM_JOB_ID").has_value();
  std::vector<pid_t> orphans;
  for (std::vector<pid_t> left = children_of(subreaper); !left.empty();) {
    const pid_t process = left.back();
    left.pop_back();
    if (is_in_allocation && proc_status_field(process, "Name") == "srun") {
      result.has_spared_srun = true;
      continue;
    }
    orphans.push_back(process);
    for (const pid_t child : children_of(process)) left.push_back(child);
  }
  if (result.has_spared_srun || std::ranges::any_of(orphans, handles_sigterm))
    std::erase_if(orphans, is_filter);
  for (const pid_t process : orphans) {
    if (std::ranges::count(signalled_groups, ::getpgid(process)) == 0) ::kill(process, SIGTERM);
  }
  return result;
}

}  // namespace canny
