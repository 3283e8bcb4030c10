#include "spank-plugin/submission_check.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <optional>
#include <stdexcept>

#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "spank-plugin/spank.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"

namespace canny::spank {
namespace {

struct Answer {
  int wait_status = 0;
  std::string output;
};

// Returns nothing if the program cannot be started.
std::optional<Answer> run(std::vector<std::string> command) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return std::nullopt;
  const Descriptor reader(ends[0]);
  Descriptor writer(ends[1]);
  std::vector<char*> argv(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, writer.get(), STDOUT_FILENO);
  pid_t child = 0;
  const int failure = ::posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) return std::nullopt;
  writer.reset();

  Answer answer;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0;
       (count = TEMP_FAILURE_RETRY(::read(reader.get(), buffer.data(), buffer.size()))) > 0;)
    answer.output.append(buffer.data(), static_cast<size_t>(count));
  TEMP_FAILURE_RETRY(::waitpid(child, &answer.wait_status, 0));
  return answer;
}

std::string program_or_empty(const SiteConfig& site) {
  try {
    return site.find_program();
  } catch (const std::runtime_error&) {
    return "";
  }
}

}  // namespace

std::string check_submission(const SiteConfig& site, const JobRequest& request,
                             const std::vector<std::string>& arguments, size_t option_count) {
  std::vector<std::string> command{program_or_empty(site), protocol::check_command};
  command.insert(command.end(), request.options.begin(), request.options.end());
  command.insert(command.end(), {"--", request.txn, spank_context() == S_CTX_ALLOCATOR ? "sbatch" : "srun",
                                 std::to_string(option_count - 1)});
  command.insert(command.end(), arguments.begin() + 1, arguments.end());

  const std::optional<Answer> answer = run(std::move(command));
  if (!answer || !WIFEXITED(answer->wait_status)) return request.txn;
  const int status = WEXITSTATUS(answer->wait_status);
  if (status == static_cast<int>(ErrorKind::usage) || status == static_cast<int>(ErrorKind::io))
    std::exit(status);
  const std::vector<std::string> fields = protocol::decode_list(answer->output);
  return status == 0 && fields.size() == 2 && fields[0] == protocol::txn_variable ? fields[1] : request.txn;
}

}  // namespace canny::spank
