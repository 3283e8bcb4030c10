#include "cli/job/system.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <climits>
#include <csignal>

#include "cli/settings/values.hpp"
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

ExecList::ExecList(std::vector<std::string> strings) : strings_(std::move(strings)) {
  for (std::string& text : strings_) pointers_.push_back(text.data());
  pointers_.push_back(nullptr);
}

std::vector<std::string> environment_with(const Variables& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!variables.contains(std::string(text.substr(0, text.find('='))))) entries.emplace_back(text);
  }
  for (const auto& [name, value] : variables) entries.emplace_back(name).append("=").append(value);
  return entries;
}

SocketPair::SocketPair() {
  std::array<int, 2> fds{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds.data()) != 0) {
    throw IoError(errno, "make", "a pair of sockets");
  }
  ours.reset(fds[0]);
  theirs.reset(fds[1]);
}

pid_t fork_quietly() {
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

std::string read_all(int fd) {
  std::string bytes;
  std::array<char, 16 * kib> buffer{};
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(fd, buffer.data(), buffer.size()));
    if (count <= 0) return bytes;
    bytes.append(buffer.data(), static_cast<size_t>(count));
  }
}

std::string read_whole_file(const std::string& path) {
  return read_all(Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC)).get());
}

std::string process_status(pid_t pid, const std::string& key) {
  const std::string status = read_whole_file("/proc/" + std::to_string(pid) + "/status");
  const std::string label = "\n" + key + ":\t";
  const size_t found = status.find(label);
  if (found == std::string::npos) return {};
  const size_t start = found + label.size();
  return status.substr(start, status.find('\n', start) - start);
}

uint64_t number_in(std::string_view text, int base) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc() && end == text.end() ? number : 0;
}

uint64_t number_in_variable(const char* name) { return number_in(environment_value(name).value_or("")); }

ProgramResult run_program(std::vector<std::string> command, const Variables& variables) {
  const ExecList arguments(std::move(command));
  const ExecList environment(environment_with(variables));
  const Descriptor output = memory_file();
  const Descriptor errors = memory_file();
  const pid_t child = fork_quietly();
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

int shell_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

}  // namespace canny
