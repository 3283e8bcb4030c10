// Starts child processes and waits for them, in ways that are safe in a process with several threads.
#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "job/process/environment.hpp"
#include "txn/base/basics.hpp"

namespace canny {

// Holds a null-terminated array of strings, such as the argv or envp of exec. Build it before fork(), because
// the child of a process with several threads must not allocate memory.
class ExecArray : Immovable {
 public:
  explicit ExecArray(std::vector<std::string> strings);
  [[nodiscard]] char* const* get() const { return pointers_.data(); }
  [[nodiscard]] const char* first() const { return pointers_.front(); }

 private:
  std::vector<std::string> strings_;
  std::vector<char*> pointers_;
};

// Calls fork(), and throws if that fails. All signals are blocked in the child, so none of canny's signal
// handlers can run there.
pid_t fork_with_signals_blocked();

// Changes the name that ps shows for this process, so that `pkill canny` does not match it.
void rename_process(const char* name) noexcept;

// Waits for the child to end, and returns its wait status.
int reap(pid_t child) noexcept;

struct ProgramResult {
  int status = 0;      // This is the exit status, or 127 if the program could not be started.
  std::string output;  // This is what the program wrote to stdout.
  std::string errors;  // This is what it wrote to stderr, without the last newline.
};

// Runs a program and waits for it. The program gets its own session, so it does not receive signals that are
// sent to the job's process group.
ProgramResult run_program(std::vector<std::string> command, const EnvironmentMap& variables = {});

// Returns true if the name has no slash, and a directory in $PATH has a program of that name.
bool is_on_path(const std::string& name);

// Converts a wait status to the number that a shell would put in `$?`.
int shell_status(int wait_status);

}  // namespace canny
