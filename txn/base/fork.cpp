#include "txn/base/fork.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <utility>

#include "txn/base/error.hpp"

namespace canny {

ExecArray::ExecArray(std::vector<std::string> strings) : strings_(std::move(strings)) {
  for (std::string& text : strings_) pointers_.push_back(text.data());
  pointers_.push_back(nullptr);
}

pid_t fork_with_signals_blocked() {
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t child = ::fork();
  const int code = errno;
  if (child != 0) ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (child < 0) throw IoError(code, "start", "a process", "check `ulimit -u` and the job's memory");
  return child;
}

int reap(pid_t child) noexcept {
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(child, &status, 0));
  return status;
}

}  // namespace canny
