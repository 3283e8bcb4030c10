// A command and all the processes that it starts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/capture/capture.hpp"
#include "cli/job/keeper.hpp"
#include "cli/job/relay.hpp"
#include "cli/job/signals.hpp"
#include "cli/job/waiter.hpp"

namespace canny {

struct Launch {
  std::vector<std::string> command;
  Variables variables;
  Path directory;  // entered once the view is there; empty to stay
};

// The command was not found, or could not be run.
class CannotStart : public IoError {
 public:
  CannotStart(int code, const std::string& program);
  [[nodiscard]] int status() const;  // as a shell's
};

// For the main thread only. The job inherits canny's descriptors, limits, umask and signal dispositions as
// they were when canny started.
class Job : Immovable {
 public:
  // Enters the capture, if there is one, but does not start the command: the view must be served first.
  Job(const Launch& launch, const Capture* capture, const Signals& signals);
  // Kills whatever is left.
  ~Job();

  void start();

  void watch(Waiter& waiter) const;
  // Passes on signals and, once the command has ended, ends the stragglers that it left. Throws if the
  // command could not be started or was lost sight of.
  void step();

  // The command's wait status, once it has ended.
  [[nodiscard]] const std::optional<int>& status() const { return status_; }
  // True once its descendants have ended too.
  [[nodiscard]] bool is_over() const { return status_ && deserted_; }

  // A process that is in the job's mount namespace for as long as this object lives.
  [[nodiscard]] pid_t namespace_holder() const { return keeper_.pid; }
  // The path by which this process reaches what the job finds at this one.
  [[nodiscard]] Path reach(const Path& path) const {
    return "/proc/" + std::to_string(keeper_.pid) + "/root" + path.native();
  }

  // Sends SIGTERM to all its processes, and SIGKILL to those that outlast the grace.
  void stop(Duration grace);
  void kill_after(Duration grace);

 private:
  struct Helper : Immovable {
    ~Helper() { dismiss(); }
    void dismiss() noexcept;

    pid_t pid = 0;
    Descriptor socket;
    bool pinged = false;
  };

  Note await_keeper() const;
  void read_notes(Helper& helper, Relay::Recipient recipient);
  void handle(const Note& note);
  void relay_signals();
  void end_stragglers();

  Launch launch_;
  const Signals& signals_;
  std::vector<pid_t> strangers_;  // children of this process that are not the job's
  Helper keeper_;
  Helper witness_;
  Relay relay_;

  pid_t pid_ = 0;
  std::optional<int> status_;
  bool deserted_ = false;
  Deadline stop_at_;
  Deadline kill_at_;
  Deadline give_up_at_;
};

}  // namespace canny
