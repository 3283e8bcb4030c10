#include "cli/job/job.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "cli/job/descendants.hpp"
#include "cli/report/words.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;
using Kind = Note::Kind;

// Time for a `> >(gzip >log.gz)` or the like to finish after the command has.
constexpr Duration linger_after_success = 5s;
constexpr Duration linger_after_failure = 1s;
constexpr Duration straggler_grace = 2s;
constexpr Duration patience_after_kill = 20s;

Error keeper_lost() { return {Failure::io, "the process that watched the job was killed"}; }

}  // namespace

CannotStart::CannotStart(int code, const std::string& program)
    : IoError(code, "run", program,
              code == ENOENT ? "check its spelling, $PATH and any `#!` line; for shell syntax use sh -c '...'"
                             : "check that it is a program, and executable") {}

int CannotStart::status() const { return code() == ENOENT ? 127 : 126; }

void Job::Helper::dismiss() noexcept {
  if (pid <= 0) return;
  ::shutdown(socket.get(), SHUT_RDWR);
  ::kill(pid, SIGCONT);
  reap(std::exchange(pid, 0));
}

Job::Job(const Launch& launch, const Capture* capture, const Signals& signals)
    : launch_(launch), signals_(signals) {
  std::array<pid_t, 1024> room{};
  const std::span<pid_t> children = list_children(::getpid(), room);
  strangers_.assign(children.begin(), children.end());
  // Should the keeper be killed, its orphans come here.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);

  const ExecList command(launch.command);
  const ExecList environment(environment_with(launch.variables));
  SocketPair sockets;
  keeper_.pid = fork_quietly();
  if (keeper_.pid == 0) {
    sockets.ours.reset();
    be_keeper({command, environment, launch.directory.c_str(), capture, signals}, sockets.theirs.get());
  }
  keeper_.socket = std::move(sockets.ours);
  sockets.theirs.reset();

  const Note entered = await_keeper();
  if (entered.value != 0) throw explain({entered.value, entered.step});
}

Job::~Job() {
  witness_.dismiss();
  keeper_.dismiss();
  if (!is_over()) destroy_descendants(strangers_);
}

void Job::start() {
  send_note(keeper_.socket.get(), {Kind::fork});
  while (pid_ == 0) handle(await_keeper());

  // Between the job's fork and its exec, so that it witnesses no signal that the job could not have
  // received, and every one that the job may have caught.
  SocketPair sockets;
  witness_.pid = fork_quietly();
  if (witness_.pid == 0) be_witness(sockets.theirs.get());
  witness_.socket = std::move(sockets.ours);
  send_note(keeper_.socket.get(), {Kind::exec});
}

Note Job::await_keeper() const {
  Note note;
  if (TEMP_FAILURE_RETRY(::recv(keeper_.socket.get(), &note, sizeof note, 0)) <= 0) throw keeper_lost();
  return note;
}

void Job::watch(Waiter& waiter) const {
  waiter.on(signals_.fd()).on(keeper_.socket.get()).on(witness_.socket.get()).until(relay_.due());
  if (!is_over()) waiter.until(stop_at_).until(kill_at_);
}

void Job::step() {
  relay_signals();
  if (!is_over()) end_stragglers();
}

void Job::relay_signals() {
  const bool due = has_passed(relay_.due());
  if (due) {
    // On a busy node the helpers may not have run since the signal came.
    for (Helper* helper : {&keeper_, &witness_}) {
      send_note(helper->socket.get(), {Kind::ping});
      helper->pinged = true;
    }
  }
  read_notes(keeper_, Relay::Recipient::keeper);
  read_notes(witness_, Relay::Recipient::witness);
  for (const int number : signals_.take()) relay_.note(Relay::Recipient::supervisor, number);
  if (due) relay_.settle(status_ ? 0 : pid_);
}

void Job::read_notes(Helper& helper, Relay::Recipient recipient) {
  const Deadline retry_timeout = Clock::now() + 1s;
  while (helper.socket) {
    Note note;
    const ssize_t size = ::recv(helper.socket.get(), &note, sizeof note, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) {
      if (!helper.pinged || has_passed(retry_timeout)) break;
      Waiter().on(helper.socket.get()).until(retry_timeout).wait();
    } else if (size <= 0) {
      helper.socket.reset();
      if (&helper == &keeper_) throw keeper_lost();
    } else if (note.kind == Kind::pong) {
      helper.pinged = false;
    } else if (note.kind == Kind::signal) {
      if (signals_.is_relayed(note.value)) relay_.note(recipient, note.value);
    } else if (&helper == &keeper_) {
      handle(note);
    }
  }
  helper.pinged = false;
}

void Job::handle(const Note& note) {
  switch (note.kind) {
    case Kind::forked: pid_ = note.value; break;
    case Kind::no_directory: throw IoError(note.value, "enter", launch_.directory.native());
    case Kind::no_program: throw CannotStart(note.value, launch_.command.front());
    case Kind::deserted: deserted_ = true; break;
    case Kind::exited:
      status_ = note.value;
      stop_at_ = Clock::now() + (note.value == 0 ? linger_after_success : linger_after_failure);
      break;
    default: break;
  }
}

void Job::end_stragglers() {
  if (has_passed(stop_at_)) {
    stop_at_.reset();
    const size_t count = signal_descendants(keeper_.pid, SIGTERM);
    if (count > 0)
      log::warning("ending {} that the job left running", counted(count, "process", "processes"));
    kill_after(straggler_grace);
  }
  if (has_passed(kill_at_)) {
    signal_descendants(keeper_.pid, SIGKILL);
    kill_at_ = Clock::now() + 50ms;
    bring_forward(give_up_at_, Clock::now() + patience_after_kill);
  }
  if (status_ && has_passed(give_up_at_)) {
    log::warning("some of the job's processes cannot be killed; what they write from now on is lost");
    deserted_ = true;
  }
}

void Job::stop(Duration grace) {
  signal_descendants(keeper_.pid, SIGTERM);
  kill_after(grace);
}

void Job::kill_after(Duration grace) { bring_forward(kill_at_, Clock::now() + grace); }

}  // namespace canny
