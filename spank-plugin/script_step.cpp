#include "spank-plugin/script_step.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "spank-plugin/client.hpp"
#include "spank-plugin/protocol.hpp"
#include "txn/base/descriptor.hpp"

namespace canny::spank {
namespace {

constexpr int io_failure = 74;

// Not a Descriptor: srun calls the last hook after the destructors of statics have run.
int& supervisor() {
  static int socket = -1;
  return socket;
}

// By the job's id, so that a step whose environment was emptied finds it too.
Descriptor connect_to_supervisor(uint32_t job) {
  Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::string name = socket_prefix + steps_socket(::getuid(), job);
  const size_t length = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  ucred peer{};
  socklen_t size = sizeof peer;
  const bool is_own = ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address),
                                static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)) == 0 &&
                      ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
                      peer.uid == ::getuid() && ::fcntl(socket.get(), F_SETFL, 0) == 0;
  return is_own ? std::move(socket) : Descriptor();
}

// Empty if the supervisor has gone.
std::vector<std::string> ask(const std::vector<std::string>& request) {
  constexpr size_t longest = 32'768;
  std::string bytes;
  for (const std::string& word : request) bytes.append(word).push_back('\0');
  TEMP_FAILURE_RETRY(::send(supervisor(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
  bytes.assign(longest + 1, '\0');
  ssize_t size = 0;
  // A reset only says that the request was not read, and the answer follows it.
  for (int tries = 0; tries < 2 && size <= 0; ++tries)
    size = TEMP_FAILURE_RETRY(::recv(supervisor(), bytes.data(), longest, 0));
  std::vector<std::string> answer;
  for (ssize_t start = 0; start < size; start += std::ssize(answer.back()) + 1)
    answer.emplace_back(&bytes[start]);
  return answer;
}

}  // namespace

void begin_script_step(spank_t spank) {
  uint32_t job = 0;
  uint32_t nodes = 0;
  if (spank_get_item(spank, S_JOB_ID, &job) != ESPANK_SUCCESS) return;
  if (const char* around = std::getenv(spread_variable); around != nullptr && around == std::to_string(job)) {
    throw std::runtime_error("in a transaction on several nodes, only the batch script can start steps");
  }
  Descriptor socket = connect_to_supervisor(job);
  if (!socket) return;
  refuse_what_cannot_join();
  if (spank_get_item(spank, S_JOB_NNODES, &nodes) != ESPANK_SUCCESS || nodes == 0)
    throw std::runtime_error("Slurm does not say how many nodes the step has");

  supervisor() = socket.release();
  const std::vector<std::string> answer = ask({begin_message, std::to_string(nodes)});
  if (answer.empty() || answer[0] != "0") {
    ::close(std::exchange(supervisor(), -1));
    throw std::runtime_error(answer.size() == 2 ? answer[1] : "the job's transaction has ended");
  }
  for (size_t i = 1; i + 1 < answer.size(); i += 2) ::setenv(answer[i].c_str(), answer[i + 1].c_str(), 1);
}

int end_script_step() {
  if (supervisor() < 0) return 0;
  const std::vector<std::string> answer = ask({end_message});
  ::close(std::exchange(supervisor(), -1));
  return answer.empty() ? io_failure : std::stoi(answer[0]);
}

}  // namespace canny::spank
