// The two small processes that go with a job. Both are forks of a threaded process, and allocate nothing.
//
//   supervisor ─┬─ keeper ── the job        The keeper is the job's subreaper, in a session of its own. It
//               └─ witness                  holds the job's namespace, and kills the job if canny dies.
//
// Both report each signal that reaches them, which shows whether the job got it too: see relay.hpp.
#pragma once

#include "cli/capture/capture.hpp"
#include "cli/job/signals.hpp"
#include "cli/job/system.hpp"

namespace canny {

// A message on the socket between the supervisor and either of the two.
struct Note {
  enum class Kind {
    // From the supervisor. Closing the socket ends the other side.
    fork,
    exec,
    ping,
    // To the supervisor.
    entered,       // value: 0, or an errno with its step
    forked,        // value: the job's pid
    no_directory,  // value: errno
    no_program,    // value: errno
    exited,        // value: wait status
    deserted,      // the last descendant has gone
    signal,        // value: its number
    pong,          // every signal that came before the ping has been reported
  };

  Kind kind = Kind::ping;
  int value = 0;
  const char* step = nullptr;
};

void send_note(int socket, const Note& note) noexcept;

struct JobImage {
  const ExecList& command;
  const ExecList& environment;
  const char* directory;  // empty to stay
  const Capture* capture;
  const Signals& signals;
};

[[noreturn]] void be_keeper(const JobImage& image, int socket) noexcept;
[[noreturn]] void be_witness(int socket) noexcept;

// So that `pkill canny` does not mean this process.
void rename_process(const char* name) noexcept;

}  // namespace canny
