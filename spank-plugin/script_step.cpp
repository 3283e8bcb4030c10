#include "spank-plugin/script_step.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "job/protocol/message_socket.hpp"
#include "job/protocol/script_steps.hpp"
#include "job/protocol/variables.hpp"
#include "spank-plugin/client.hpp"
#include "txn/base/descriptor.hpp"

namespace canny::spank {
namespace {

constexpr int io_failure = 74;

// This is a plain int and not a Descriptor, because srun calls the last hook after static destructors have
// run.
int& supervisor_socket() {
  static int socket = -1;
  return socket;
}

// The socket's name comes from the job id, so that even a step with an empty environment finds it.
Descriptor connect_to_supervisor(uint32_t job) {
  Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!protocol::AbstractAddress(protocol::steps_socket(::getuid(), job)).connect(socket.get())) return {};
  const std::optional<ucred> peer = protocol::peer_credentials(socket.get());
  if (!peer || peer->uid != ::getuid() || ::fcntl(socket.get(), F_SETFL, 0) != 0) return {};
  return socket;
}

// Sends a request and returns the answer, which is empty if the supervisor has gone.
protocol::Message ask(const protocol::Message& request) {
  protocol::send_message(supervisor_socket(), request);
  protocol::Message answer = protocol::receive_message(supervisor_socket());
  // A connection reset only means that the supervisor did not read the request. Its answer still follows.
  if (answer.empty()) answer = protocol::receive_message(supervisor_socket());
  return answer;
}

}  // namespace

void begin_script_step(spank_t spank) {
  uint32_t job = 0;
  uint32_t nodes = 0;
  if (spank_get_item(spank, S_JOB_ID, &job) != ESPANK_SUCCESS) return;
  if (const char* enclosing_job = std::getenv(protocol::multi_node_variable);
      enclosing_job != nullptr && enclosing_job == std::to_string(job)) {
    throw std::runtime_error("in a transaction on several nodes, only the batch script can start steps");
  }
  Descriptor socket = connect_to_supervisor(job);
  if (!socket) return;
  check_step_can_join();
  if (spank_get_item(spank, S_JOB_NNODES, &nodes) != ESPANK_SUCCESS || nodes == 0)
    throw std::runtime_error("Slurm does not say how many nodes the step has");

  supervisor_socket() = socket.release();
  const protocol::Message answer = ask({protocol::begin_message, std::to_string(nodes)});
  if (answer.empty() || answer[0] != "0") {
    ::close(std::exchange(supervisor_socket(), -1));
    throw std::runtime_error(answer.size() == 2 ? answer[1] : "the job's transaction has ended");
  }
  for (size_t i = 1; i + 1 < answer.size(); i += 2) ::setenv(answer[i].c_str(), answer[i + 1].c_str(), 1);
}

int end_script_step() {
  if (supervisor_socket() < 0) return 0;
  const protocol::Message answer = ask({protocol::end_message});
  ::close(std::exchange(supervisor_socket(), -1));
  return answer.empty() ? io_failure : std::stoi(answer[0]);
}

}  // namespace canny::spank
