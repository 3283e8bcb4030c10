// How `canny checkpoint` reaches the supervisor of its own job.
#pragma once

#include <functional>
#include <string>
#include <thread>

#include "cli/job/local_socket.hpp"
#include "cli/job/system.hpp"

namespace canny {

// A variable can leak into another job, so by default the name alone admits nobody.
enum class Callers {
  descendants,
  same_user,  // under the plugin, where slurmstepd starts the job's steps and sbatch drops the variable
};

constexpr const char* no_checkpoint_in_step =
    "no checkpoint: on several nodes only the batch script can ask for one, between its steps";

class ControlServer : Immovable {
 public:
  // `checkpoint` is called on a thread of its own, and what it throws goes to the caller.
  ControlServer(const std::string& name, Callers callers, std::function<void()> checkpoint);
  // Waits for a checkpoint in progress.
  ~ControlServer();

 private:
  void serve() const;
  [[nodiscard]] Message answer(const Connection& caller) const;

  Listener listener_;
  Callers callers_;
  std::function<void()> checkpoint_;
  SocketPair stop_;
  std::thread thread_;
};

// Returns once the output so far is committed, or returns false if this process is in no job.
bool request_checkpoint();

}  // namespace canny
