#include "spank-plugin/subprocess.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "txn/base/descriptor.hpp"

namespace canny::spank {

std::optional<Answer> run(std::vector<std::string> command, char** environment) {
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
  const int failure = ::posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), environment);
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

}  // namespace canny::spank
