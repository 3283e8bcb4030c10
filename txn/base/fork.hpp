// Forks a child and waits for it, in ways that are safe in a process with several threads.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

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

// Waits for the child to end, and returns its wait status.
int reap(pid_t child) noexcept;

}  // namespace canny
