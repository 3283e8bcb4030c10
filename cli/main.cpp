#include <cstdio>
#include <exception>

#include "cli/commands/parser.hpp"
#include "cli/driver/watchdog.hpp"
#include "cli/helper.hpp"
#include "cli/job/signals.hpp"
#include "cli/out_of_memory.hpp"
#include "cli/process.hpp"
#include "cli/report/documents.hpp"
#include "cli/report/words.hpp"
#include "cli/slurm/plugin_task.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

int run(const std::vector<std::string>& arguments) {
  Invocation invocation;
  try {
    const std::optional<Command> command = parse_command_line(arguments, invocation);
    if (command && command->is_watched) Watchdog::start(invocation.settings);
    const int status = command ? command->run(invocation) : 0;
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    if (errno != EPIPE) print_message("cannot write to standard output: " + describe_errno(errno));
    return status != 0 ? status : static_cast<int>(Failure::io);
  } catch (const std::exception& error) {
    const Mishap mishap = Mishap::from(error);
    print_message(describe(mishap));
    if (invocation.has("json")) {
      print_line(Json::document({{"exit_status", mishap.status}, {"error", to_json(mishap)}}).dump());
    }
    return mishap.status;
  }
}

// A shell stops its script on Ctrl-C only if the child died of the signal.
void die_of_interruption(int status) {
  const int signal = cancelling_signal();
  if (signal != 0 && status == 128 + signal) die_of(signal);
}

}  // namespace
}  // namespace canny

int main(int argc, char** argv) {
  canny::prepare_process();
  canny::prepare_for_lack_of_memory();
  const int status = canny::run(canny::expand_plugin_arguments({argv + 1, argv + argc}));
  canny::die_of_interruption(status);
  canny::announce_exit(status);
  return status;
}
