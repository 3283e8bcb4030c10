// Finds and runs other programs, and names the processes that canny starts.
#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "job/process/environment.hpp"
#include "txn/base/fork.hpp"

namespace canny {

// Changes the name that ps shows for this process, so that `pkill canny` does not match it.
void rename_process(const char* name) noexcept;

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
