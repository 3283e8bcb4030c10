// Small pieces of process handling.
#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// Strings as exec wants them, made before a fork because the child of a threaded process must not allocate.
class ExecList : Immovable {
 public:
  explicit ExecList(std::vector<std::string> strings);
  [[nodiscard]] char* const* get() const { return pointers_.data(); }
  [[nodiscard]] const char* first() const { return pointers_.front(); }

 private:
  std::vector<std::string> strings_;
  std::vector<char*> pointers_;
};

using Variables = std::map<std::string, std::string>;

// This process's environment, with these added or replaced.
std::vector<std::string> environment_with(const Variables& variables);

// Two connected sockets that keep the bounds of messages.
struct SocketPair {
  SocketPair();
  Descriptor ours;
  Descriptor theirs;
};

// fork(), with every signal blocked in the child, so that none of canny's handlers runs there.
pid_t fork_quietly();

// The wait status.
int reap(pid_t child) noexcept;

// Up to the end or the first error.
std::string read_all(int fd);
// Empty if it cannot be read.
std::string read_whole_file(const std::string& path);

// A line of /proc/PID/status, such as "PPid". Empty if the process is gone.
std::string process_status(pid_t pid, const std::string& key);

// 0 if the text is not a number.
uint64_t number_in(std::string_view text, int base = 10);
uint64_t number_in_variable(const char* name);

struct ProgramResult {
  int status = 0;      // 127 if it could not be started
  std::string output;  // stdout
  std::string errors;  // stderr, without the last newline
};

// Runs a program in a session of its own, out of reach of signals that are meant for the job.
ProgramResult run_program(std::vector<std::string> command, const Variables& variables = {});

// What a shell would put in `$?`.
int shell_status(int wait_status);

}  // namespace canny
