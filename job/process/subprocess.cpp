#include "job/process/subprocess.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>

#include "job/process/proc_files.hpp"
#include "job/text/parse.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

Descriptor memory_file() {
  Descriptor file(::memfd_create("canny", MFD_CLOEXEC));
  if (!file) throw IoError(errno, "make", "a file in memory");
  return file;
}

std::string reread(const Descriptor& file) {
  ::lseek(file.get(), 0, SEEK_SET);
  return read_all(file.get());
}

}  // namespace

void rename_process(const char* name) noexcept {
  ::prctl(PR_SET_NAME, name);
  // `pkill -f` looks at argv[0]. It cannot grow, so the new name is cut to the length of the old one.
  std::strncpy(program_invocation_name, name, std::strlen(program_invocation_name));
}

ProgramResult run_program(std::vector<std::string> command, const EnvironmentMap& variables) {
  const ExecArray arguments(std::move(command));
  const ExecArray environment(environment_with(variables));
  const Descriptor output = memory_file();
  const Descriptor errors = memory_file();
  const pid_t child = fork_with_signals_blocked();
  if (child == 0) {
    ::setsid();
    ::dup2(output.get(), STDOUT_FILENO);
    ::dup2(errors.get(), STDERR_FILENO);
    close_all_but({STDOUT_FILENO, STDERR_FILENO});
    ::execvpe(arguments.first(), arguments.get(), environment.get());
    ::_exit(127);
  }
  ProgramResult result{shell_status(reap(child)), reread(output), reread(errors)};
  if (result.errors.ends_with('\n')) result.errors.pop_back();
  if (result.status == 127 && result.errors.empty()) result.errors = "it is not on $PATH";
  return result;
}

bool is_on_path(const std::string& name) {
  const auto has_program = [&](const std::string& directory) {
    const std::string path = directory + '/' + name;
    struct stat status {};
    return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && ::access(path.c_str(), X_OK) == 0;
  };
  return name.find('/') == std::string::npos &&
         std::ranges::any_of(split(environment_value("PATH").value_or("/usr/bin:/bin"), ':'), has_program);
}

int shell_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

}  // namespace canny
