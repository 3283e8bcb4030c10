// Carries the request of `canny checkpoint` to the supervisor of the job that runs it.
#pragma once

#include <functional>
#include <string>
#include <thread>

#include "job/process/local_socket.hpp"
#include "job/protocol/message_socket.hpp"
#include "txn/base/basics.hpp"

namespace canny {

// Says which processes may ask for a checkpoint. The variable with the socket's name can leak into another
// job, so normally knowing the name is not enough.
enum class AllowedCallers {
  descendants,
  // This is for jobs under the plugin. Their steps are children of slurmstepd and not of canny, and a nested
  // sbatch removes the variable.
  same_user,
};

constexpr const char* no_checkpoint_in_step =
    "no checkpoint: on several nodes only the batch script can ask for one, between its steps";

class CheckpointServer : Immovable {
 public:
  // Starts a thread that calls `checkpoint` for each request. If that throws, the error is sent to the
  // client.
  CheckpointServer(const std::string& name, AllowedCallers callers, std::function<void()> checkpoint);
  // Waits for a checkpoint that is in progress.
  ~CheckpointServer();

 private:
  void serve() const;
  [[nodiscard]] protocol::Message answer(const LocalConnection& caller) const;

  LocalListener listener_;
  AllowedCallers callers_;
  std::function<void()> on_checkpoint_;
  SocketPair stop_;
  std::thread thread_;
};

// Asks for a checkpoint, and returns true once the output so far is committed. Returns false if this process
// is not in a job. Throws if the checkpoint fails.
bool request_checkpoint();

}  // namespace canny
