#include <sys/stat.h>

#include <boost/filesystem/operations.hpp>
#include <fstream>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/help/help.hpp"
#include "cli/help/manuals.hpp"
#include "job/process/initial_state.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

void write_manual(const Path& path, const std::string& text) {
  boost::filesystem::create_directories(path.parent_path());
  std::ofstream file(path.string());
  file << text;
  file.close();
  if (!file) throw IoError(errno, "write", path.string());
}

int write_manuals(const Invocation& invocation) {
  ::umask(original_umask());
  const Path top = invocation.operands.front();
  const std::vector<Command> commands = public_commands(all_commands());
  write_manual(top / "man/man1/canny.1", main_page(commands));
  for (const Command& command : commands) {
    write_manual(top / "man/man1" / ("canny-" + command.name + ".1"), command_page(command));
  }
  write_manual(top / "man/man5/canny.toml.5", settings_page());
  write_manual(top / "bash/canny", bash_completion(commands));
  write_manual(top / "zsh/_canny", zsh_completion(commands));
  write_manual(top / "canny.toml", sample_settings());
  return 0;
}

}  // namespace

Command write_manuals_command() {
  // The build runs this command, and must not fail because of the builder's own canny.toml.
  return {.name = "write-manuals", .operands = {"DIR", 1, 1}, .reads_settings = false, .run = write_manuals};
}

}  // namespace canny
