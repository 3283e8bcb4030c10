#include "txn/s3/client/credential_process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>
#include <vector>

#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"
#include "txn/base/fork.hpp"
#include "txn/exec/retry.hpp"
#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

constexpr size_t max_process_output = 256 * kib;
constexpr int cannot_execute = 127;

[[noreturn]] void throw_process_error(const Setting& command, std::string_view problem) {
  throw Error(ErrorKind::usage, fmt::format("the credential_process of {} {}", command.source, problem),
              "run it yourself to see why; canny shows none of its output, which may contain secrets");
}

// This runs after fork() in a process with several threads, so it must not allocate memory.
[[noreturn]] void exec_credential_process(char* const* arguments, int output) noexcept {
  // In its own session, the program gets no signals that are meant for the job.
  ::setsid();
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The umask of canny is 0, and the program may keep its secrets in a file.
  ::umask(S_IRWXG | S_IRWXO);
  ::dup2(output, STDOUT_FILENO);
  close_all_but({STDOUT_FILENO});
  for (int number = 1; number < NSIG; ++number) ::signal(number, SIG_DFL);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::execvp(*arguments, arguments);
  ::_exit(cannot_execute);
}

void kill_credential_process(pid_t child) {
  ::kill(-child, SIGKILL);
  ::kill(child, SIGKILL);
  reap(child);
}

// Appends what the pipe holds now. Returns false if the text has become too long.
bool read_available(int pipe, std::string& text) {
  std::array<char, 4 * kib> block{};
  while (text.size() <= max_process_output) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(pipe, block.data(), block.size()));
    if (count <= 0) return true;
    text.append(block.data(), static_cast<size_t>(count));
  }
  return false;
}

// This waits for the end of the program and not of the pipe, which a daemon that it starts could keep open.
std::string output_of_process(const Setting& command, Duration timeout) {
  std::optional<std::vector<std::string>> words = split_words(command.value);
  if (!words || words->empty()) throw_process_error(command, "has a quote that is not closed");
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw IoError(errno, "make", "a pipe");
  const Descriptor reader(ends[0]);
  const Descriptor writer(ends[1]);
  if (::fcntl(reader.get(), F_SETFL, O_NONBLOCK) != 0) throw IoError(errno, "set up", "a pipe");

  const Clock::time_point start = Clock::now();
  const ExecArray arguments(std::move(*words));
  const pid_t child = fork_with_signals_blocked();
  if (child == 0) exec_credential_process(arguments.get(), writer.get());
  std::string text;
  int status = 0;
  for (Backoff backoff(std::chrono::milliseconds(1), std::chrono::milliseconds(20));; backoff.sleep()) {
    // If SIGCHLD is ignored, waitpid() fails when the child has ended, and only the output can be judged.
    const bool has_ended = ::waitpid(child, &status, WNOHANG) != 0;
    const bool fits = read_available(reader.get(), text);
    if (fits && has_ended) break;
    if (fits && since(start) < timeout) continue;
    if (!has_ended) kill_credential_process(child);
    throw_process_error(command,
                        fits ? fmt::format("did not end within {} s", timeout / std::chrono::seconds(1))
                             : fmt::format("printed more than {} KiB", max_process_output / kib));
  }
  if (WIFSIGNALED(status))
    throw_process_error(command, fmt::format("was ended by signal {}", WTERMSIG(status)));
  if (WEXITSTATUS(status) == cannot_execute)
    throw_process_error(command, "was not found, or is not executable");
  if (status != 0) throw_process_error(command, fmt::format("failed with status {}", WEXITSTATUS(status)));
  return text;
}

// Reads a time such as 2030-01-02T03:04:05.678+01:00. Without a zone, it is in UTC.
std::optional<time_t> parse_expiration(const std::string& text) {
  tm parts{};
  const char* rest = ::strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) return std::nullopt;
  const time_t time = ::timegm(&parts);
  rest += std::strspn(rest, ".0123456789");
  tm zone{};
  if (*rest != '\0' && ::strptime(rest, "%z", &zone) == nullptr) return std::nullopt;
  return time - zone.tm_gmtoff;
}

}  // namespace

Credentials run_credential_process(const Setting& command, Duration timeout) {
  const auto reply =
      nlohmann::json::parse(output_of_process(command, timeout), nullptr, /*allow_exceptions=*/false);
  if (!reply.is_object()) throw_process_error(command, "did not print a JSON object");
  if (!reply.contains("Version") || reply["Version"] != 1)
    throw_process_error(command, "did not print \"Version\": 1");
  const auto text_of = [&](const char* name) {
    return reply.contains(name) && reply[name].is_string() ? reply[name].get<std::string>() : std::string();
  };

  Credentials credentials{.key_id = text_of("AccessKeyId"),
                          .secret = text_of("SecretAccessKey"),
                          .session_token = text_of("SessionToken"),
                          .source = "the credential_process of " + command.source};
  if (credentials.key_id.empty() || credentials.secret.empty())
    throw_process_error(command, "did not print AccessKeyId and SecretAccessKey");
  if (const std::string expiration = text_of("Expiration"); !expiration.empty()) {
    credentials.expiration = parse_expiration(expiration);
    if (!credentials.expiration)
      throw_process_error(command, "printed an Expiration that is not like 2030-01-02T03:04:05Z");
  }
  return credentials;
}

}  // namespace canny::s3
