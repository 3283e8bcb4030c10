#include "job/control/checkpoint_socket.hpp"

#include <sys/socket.h>

#include "job/api/error_report.hpp"
#include "job/capture/mount_table.hpp"
#include "job/process/environment.hpp"
#include "job/process/poll_set.hpp"
#include "job/process/proc_ids.hpp"
#include "job/protocol/variables.hpp"
#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

constexpr const char* committed_reply = "committed";
constexpr const char* not_in_job_reply = "stranger";
constexpr const char* failed_reply = "failed";  // The exit status and the message follow.

bool sees_a_view() {
  const std::optional<std::string> out = environment_value(protocol::out_variable);
  return out && view_containing(*out);
}

}  // namespace

CheckpointServer::CheckpointServer(const std::string& name, AllowedCallers callers,
                                   std::function<void()> checkpoint)
    : listener_(name),
      callers_(callers),
      on_checkpoint_(std::move(checkpoint)),
      thread_(start_thread([this] { serve(); })) {}

CheckpointServer::~CheckpointServer() {
  ::shutdown(stop_.ours.get(), SHUT_RDWR);
  thread_.join();
}

// The connection itself is the request. The server reads nothing, so no client can keep this thread waiting.
void CheckpointServer::serve() const {
  char nothing = 0;
  while (::recv(stop_.theirs.get(), &nothing, 1, MSG_DONTWAIT) != 0) {
    try {
      if (const std::optional<LocalConnection> caller = listener_.accept()) caller->send(answer(*caller));
      PollSet().add(listener_.fd()).add(stop_.theirs.get()).wait();
    } catch (const std::exception& error) {
      log::warning("cannot answer `canny checkpoint`: {}", error.what());
    }
  }
}

protocol::Message CheckpointServer::answer(const LocalConnection& caller) const {
  if (callers_ == AllowedCallers::descendants && !is_own_descendant(caller.peer())) return {not_in_job_reply};
  try {
    on_checkpoint_();
    return {committed_reply};
  } catch (const std::exception& error) {
    const ErrorReport error_report = ErrorReport::from(error);
    return {failed_reply, std::to_string(error_report.exit_status), describe(error_report)};
  }
}

bool request_checkpoint() {
  const std::optional<std::string> name = environment_value(protocol::control_variable);
  const std::optional<LocalConnection> supervisor = name ? LocalConnection::to(*name) : std::nullopt;
  if (!supervisor) {
    if (!sees_a_view()) return false;
    throw Error(ErrorKind::io, "cannot reach the supervisor of this job",
                "keep $CANNY_CONTROL, and stay the same user in the same network namespace");
  }
  const protocol::Message answer = supervisor->receive();
  if (answer.empty()) throw Error(ErrorKind::io, "the job's supervisor ended before the checkpoint did");
  if (answer[0] == failed_reply)
    throw Error(static_cast<ErrorKind>(parse_number(answer.at(1))), answer.at(2));
  return answer[0] == committed_reply;
}

}  // namespace canny
