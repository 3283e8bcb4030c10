#include "cli/job/control.hpp"

#include <sys/socket.h>

#include "cli/job/waiter.hpp"
#include "cli/mounts.hpp"
#include "cli/report/receipt.hpp"
#include "cli/settings/values.hpp"
#include "spank-plugin/protocol.hpp"
#include "txn/base/error.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

constexpr const char* done = "committed";
constexpr const char* stranger = "stranger";
constexpr const char* failed = "failed";  // then the status and the message

bool is_descendant(pid_t pid) {
  while (pid > 0 && pid != ::getpid()) pid = static_cast<pid_t>(number_in(process_status(pid, "PPid")));
  return pid > 0;
}

bool sees_a_view() {
  const std::optional<std::string> out = environment_value(spank::out_variable);
  return out && view_around(*out);
}

}  // namespace

ControlServer::ControlServer(const std::string& name, Callers callers, std::function<void()> checkpoint)
    : listener_(name),
      callers_(callers),
      checkpoint_(std::move(checkpoint)),
      thread_(start_thread([this] { serve(); })) {}

ControlServer::~ControlServer() {
  ::shutdown(stop_.ours.get(), SHUT_RDWR);
  thread_.join();
}

// Connecting is the request, so that no caller can keep this thread waiting.
void ControlServer::serve() const {
  char nothing = 0;
  while (::recv(stop_.theirs.get(), &nothing, 1, MSG_DONTWAIT) != 0) {
    try {
      if (const std::optional<Connection> caller = listener_.accept()) caller->send(answer(*caller));
      Waiter().on(listener_.fd()).on(stop_.theirs.get()).wait();
    } catch (const std::exception& error) {
      log::warning("cannot answer `canny checkpoint`: {}", error.what());
    }
  }
}

Message ControlServer::answer(const Connection& caller) const {
  if (callers_ == Callers::descendants && !is_descendant(caller.peer())) return {stranger};
  try {
    checkpoint_();
    return {done};
  } catch (const std::exception& error) {
    const Mishap mishap = Mishap::from(error);
    return {failed, std::to_string(mishap.status), describe(mishap)};
  }
}

bool request_checkpoint() {
  const std::optional<std::string> name = environment_value(spank::control_variable);
  const std::optional<Connection> supervisor = name ? Connection::to(*name) : std::nullopt;
  if (!supervisor) {
    if (!sees_a_view()) return false;
    throw Error(Failure::io, "cannot reach the supervisor of this job",
                "keep $CANNY_CONTROL, and stay the same user in the same network namespace");
  }
  const Message answer = supervisor->receive();
  if (answer.empty()) throw Error(Failure::io, "the job's supervisor ended before the checkpoint did");
  if (answer[0] == failed) throw Error(static_cast<Failure>(number_in(answer.at(1))), answer.at(2));
  return answer[0] == done;
}

}  // namespace canny
