#include "job/slurm/script_signals.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <boost/filesystem/operations.hpp>
#include <csignal>

#include "job/process/helper_process.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/proc_ids.hpp"
#include "job/text/parse.hpp"

namespace canny {
namespace {

bool is_shell(pid_t process) {
  boost::system::error_code unreadable;
  const auto name =
      boost::filesystem::read_symlink(fmt::format("/proc/{}/exe", pid_in_proc(process)), unreadable)
          .filename();
  return name == "bash" || name == "dash";
}

// A shell starts a background command with SIGQUIT ignored, or else in a process group of its own.
bool is_foreground_command_of(pid_t shell) {
  return parse_number(proc_status_field(main_pid(), "PPid")) == static_cast<uint64_t>(pid_in_proc(shell)) &&
         !has_signal_in_mask(main_pid(), "SigIgn", SIGQUIT) && ::getpgid(shell) == ::getpgrp();
}

}  // namespace

ReactionToSigterm reaction_to_sigterm(pid_t script) {
  const bool is_ignored = has_signal_in_mask(script, "SigIgn", SIGTERM);
  if (!is_ignored && !has_signal_in_mask(script, "SigCgt", SIGTERM)) return ReactionToSigterm::dies;
  if (!is_shell(script) || !is_foreground_command_of(script)) return ReactionToSigterm::unknown;
  // For a trap on EXIT, bash catches all fatal signals, and such a handler exits at once.
  const bool has_exit_trap = has_signal_in_mask(script, "SigCgt", SIGVTALRM);
  return is_ignored || !has_exit_trap ? ReactionToSigterm::waits_for_canny : ReactionToSigterm::unknown;
}

uint64_t wakeups_of(pid_t script) {
  return parse_number(proc_status_field(script, "voluntary_ctxt_switches"));
}

}  // namespace canny
