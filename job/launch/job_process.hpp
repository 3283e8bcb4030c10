// Runs a job's command, forwards signals to it, and tracks all the processes that it starts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/capture/captures.hpp"
#include "job/launch/launch_spec.hpp"
#include "job/launch/monitor_processes.hpp"
#include "job/launch/signal_forwarder.hpp"
#include "job/process/poll_set.hpp"
#include "job/process/proc_ids.hpp"
#include "job/process/signals.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// This is thrown if the command was not found or could not be executed.
class ExecError : public IoError {
 public:
  ExecError(int code, const std::string& program);
  [[nodiscard]] int exit_status() const;  // Returns 127 or 126, as a shell would.
};

// Only the main thread may use this class. The job inherits the file descriptors, limits, umask and signal
// dispositions that canny had when it started.
class JobProcess : Immovable {
 public:
  // Forks the subreaper, which enters the captures if there are any. The command does not run until start(),
  // because the caller must first begin to serve the view. `inputs` is null if `captures` is.
  JobProcess(const LaunchSpec& launch, const Captures* captures, InputBinds* inputs,
             const SignalCatcher& signals);
  // Kills any processes of the job that are still running.
  ~JobProcess();

  // Has the subreaper bind the inputs. Call this once the view is served, and before start().
  void bind_inputs();
  // Starts the command. If exec fails, a later handle_events() throws ExecError.
  void start();

  // Adds the file descriptors and deadlines after which handle_events() should be called.
  void add_to(PollSet& poll_set) const;
  // Forwards signals. After the command has ended, it also ends the processes that the command left
  // running. Throws if the command could not be started, or if the subreaper was killed.
  void handle_events();

  // Returns the command's wait status, or nothing while the command is running.
  [[nodiscard]] const std::optional<int>& wait_status() const { return wait_status_; }
  // Returns true once the command and all its descendants have ended.
  [[nodiscard]] bool is_over() const { return wait_status_ && all_exited_; }
  // Returns true while the job is at work: until the command ends, or if SIGTERM has ended the command, until
  // the last process ends. The job's other processes may be saving their state in that time.
  [[nodiscard]] bool is_working() const;
  // Returns true if canny has sent SIGTERM to the job's processes, but could not reach one of its steps.
  [[nodiscard]] bool has_unsignalled_step() const { return has_unsignalled_step_; }

  // Returns a process that stays in the job's mount namespace for as long as this object lives.
  [[nodiscard]] pid_t namespace_holder() const { return subreaper_.pid; }
  // Translates a path in the job's mount namespace to a path that this process can open.
  [[nodiscard]] Path path_from_outside(const Path& path) const {
    return "/proc/" + std::to_string(pid_in_proc(subreaper_.pid)) + "/root" + path.native();
  }

  // Sends SIGTERM to all processes of the job, and SIGKILL to those that still run after the grace period.
  void stop(Duration grace);
  // Does the same, but as Slurm does at a time limit: the job is at work until its last process ends.
  void interrupt(Duration grace);
  // Sets how long after SIGTERM the processes may run that outlive the command. A SIGKILL that is scheduled
  // in another way counts instead.
  void set_orphan_grace(Duration grace) { orphan_grace_ = grace; }
  // Returns true if the command is running, and ignores the signal.
  [[nodiscard]] bool is_ignoring(int number) const;
  // Sends only the SIGKILL. If an earlier one is scheduled, that stays.
  void kill_after(Duration grace);

 private:
  struct MonitorProcess : Immovable {
    ~MonitorProcess() { shut_down(); }
    void shut_down() noexcept;

    pid_t pid = 0;
    Descriptor socket;
    bool pinged = false;
    std::optional<Clock::time_point> last_sigterm;
  };

  MonitorMessage await_subreaper() const;
  void read_messages(MonitorProcess& monitor, SignalForwarder::Recipient recipient);
  void handle(const MonitorMessage& message);
  void forward_signals();
  [[nodiscard]] bool was_ended_by_sigterm() const;
  [[nodiscard]] bool has_died_from_sigterm() const;
  [[nodiscard]] Deadline stop_time() const;
  [[nodiscard]] Deadline kill_time() const;
  void pass_sigterm_to_orphans();
  void end_remaining_processes();

  LaunchSpec launch_;
  InputBinds* const inputs_;
  const SignalCatcher& signals_;
  std::vector<pid_t> unrelated_children_;  // These children of this process do not belong to the job.
  MonitorProcess subreaper_;
  MonitorProcess group_probe_;
  SignalForwarder forwarder_;

  pid_t pid_ = 0;
  std::optional<int> wait_status_;
  bool all_exited_ = false;
  Clock::time_point ended_at_;  // This is when the command ended.
  std::optional<Clock::time_point> last_sigterm_;
  Duration orphan_grace_;
  // This is when canny made sure that every process has had SIGTERM.
  std::optional<Clock::time_point> all_signalled_at_;
  bool has_unsignalled_step_ = false;
  Deadline kill_at_;
  Deadline give_up_at_;
};

}  // namespace canny
