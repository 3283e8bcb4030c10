#include "cli/job/keeper.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "cli/job/descendants.hpp"
#include "cli/process.hpp"

namespace canny {
namespace {

using Kind = Note::Kind;

bool await_note(int socket) noexcept {
  Note note;
  return TEMP_FAILURE_RETRY(::recv(socket, &note, sizeof note, 0)) > 0;
}

// Nothing is ever written to the gate. It opens when the keeper closes its end.
[[noreturn]] void be_job(const JobImage& image, int socket, const std::array<int, 2>& gate) noexcept {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::close(gate[1]);
  if (char nothing = 0; ::read(gate[0], &nothing, 1) != 0) ::_exit(1);
  if (*image.directory != '\0' && ::chdir(image.directory) != 0) {
    send_note(socket, {Kind::no_directory, errno});
    ::_exit(1);
  }
  restore_process();
  image.signals.restore();
  ::execvpe(image.command.first(), image.command.get(), image.environment.get());
  send_note(socket, {Kind::no_program, errno});
  ::_exit(1);
}

void reap_children(int socket, pid_t& job) noexcept {
  int status = 0;
  pid_t child = 0;
  while ((child = ::waitpid(-1, &status, WNOHANG)) > 0) {
    if (child != job) continue;
    job = 0;
    send_note(socket, {Kind::exited, status});
  }
  if (child < 0) send_note(socket, {Kind::deserted});
}

// Returns when the supervisor has closed the socket or died.
void report_until_dismissed(int socket, pid_t job) noexcept {
  close_all_but({socket});
  [[maybe_unused]] const int moved = ::chdir("/");
  sigset_t all;
  ::sigfillset(&all);
  const int signals = ::signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC);
  while (true) {
    std::array<pollfd, 2> fds{{{socket, POLLIN, 0}, {signals, POLLIN, 0}}};
    ::poll(fds.data(), fds.size(), -1);
    for (signalfd_siginfo info{}; ::read(signals, &info, sizeof info) > 0;) {
      if (info.ssi_signo == SIGCHLD) {
        reap_children(socket, job);
      } else {
        send_note(socket, {Kind::signal, static_cast<int>(info.ssi_signo)});
      }
    }
    if (fds[0].revents == 0) continue;
    if (!await_note(socket)) return;
    send_note(socket, {Kind::pong});
  }
}

}  // namespace

void send_note(int socket, const Note& note) noexcept {
  TEMP_FAILURE_RETRY(::send(socket, &note, sizeof note, MSG_NOSIGNAL));
}

void be_keeper(const JobImage& image, int socket) noexcept {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const Obstacle obstacle = image.capture != nullptr ? image.capture->enter() : Obstacle{};
  send_note(socket, {Kind::entered, obstacle.code, obstacle.step});
  if (obstacle.code != 0 || !await_note(socket)) ::_exit(0);

  // The job stays in the supervisor's session and process group, where a terminal expects it.
  std::array<int, 2> gate{};
  const pid_t job = ::pipe2(gate.data(), O_CLOEXEC) == 0 ? ::fork() : -1;
  if (job == 0) be_job(image, socket, gate);
  if (job < 0) {
    send_note(socket, {Kind::no_program, errno});
    ::_exit(0);
  }
  ::setsid();
  rename_process("job-keeper");
  send_note(socket, {Kind::forked, job});
  if (await_note(socket)) report_until_dismissed(socket, job);
  destroy_descendants();
  ::_exit(0);
}

void be_witness(int socket) noexcept {
  rename_process("job-witness");
  report_until_dismissed(socket, 0);
  ::_exit(0);
}

void rename_process(const char* name) noexcept {
  ::prctl(PR_SET_NAME, name);
  // argv[0] is what `pkill -f` sees. It cannot grow.
  std::strncpy(program_invocation_name, name, std::strlen(program_invocation_name));
}

}  // namespace canny
