#include "job/process/terminal.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "job/text/parse.hpp"
#include "txn/base/basics.hpp"

namespace canny {
namespace {

bool is_one_of(const std::string& word, std::string_view words) {
  return std::ranges::count(split(words, ' '), word) > 0;
}

// After a hang-up, the request behind isatty() fails with EIO. For a file or a pipe it fails with ENOTTY.
bool has_hung_up(int fd) { return ::isatty(fd) == 0 && errno == EIO; }

}  // namespace

bool is_interactive_shell(const std::vector<std::string>& command) {
  const auto is_shell = [](const Path& word) {
    return is_one_of(word.filename().native(), "sh ash bash dash ksh mksh zsh csh tcsh fish");
  };
  auto word = std::ranges::find_if(command, is_shell);
  if (word == command.end()) return false;
  if (word != command.begin() &&
      !is_one_of(Path(command.front()).filename().native(), "env nice ionice time taskset numactl"))
    return false;
  for (++word; word < command.end() && *word != "-s"; ++word) {
    const bool is_option = word->starts_with('-') || word->starts_with('+');
    const bool gives_command =
        word->starts_with("--") ? word->starts_with("--command") : word->find('c') != std::string::npos;
    if (!is_option || gives_command) return false;
    if (word + 1 != command.end() && is_one_of(*word, "-o +o -O +O --rcfile --init-file")) ++word;
  }
  return ::isatty(STDIN_FILENO) == 1 || has_hung_up(STDIN_FILENO);
}

bool has_terminal_hung_up() {
  return has_hung_up(STDIN_FILENO) || has_hung_up(STDOUT_FILENO) || has_hung_up(STDERR_FILENO);
}

}  // namespace canny
