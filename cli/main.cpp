#include <malloc.h>

#include <cstdio>
#include <exception>

#include "cli/arguments/command.hpp"
#include "cli/out_of_memory.hpp"
#include "cli/parser/parser.hpp"
#include "cli/parser/plugin_arguments.hpp"
#include "cli/report/errors.hpp"
#include "job/control/watchdog.hpp"
#include "job/nodes/srun_prolog.hpp"
#include "job/process/cancellation.hpp"
#include "job/process/helper_process.hpp"
#include "job/process/initial_state.hpp"
#include "job/process/signals.hpp"
#include "job/slurm/plugin_task.hpp"
#include "job/supervisor/run_job.hpp"
#include "job/text/print.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

int run(const std::vector<std::string>& arguments) {
  Invocation invocation;
  const std::optional<std::vector<std::string>> task = command_of_plugin_task(arguments);
  try {
    std::optional<Command> command;
    try {
      command = parse_command_line(task ? arguments_for_task(*task) : arguments, invocation);
    } catch (const std::exception& error) {
      // A mistake in the settings must not fail a job that never asked for canny.
      if (!task || !is_automatic_plugin_task()) throw;
      return run_task_without_transaction(*task, error.what());
    }
    if (command && command->needs_watchdog) Watchdog::start(invocation.settings.give_up_after);
    const int status = command ? command->run(invocation) : 0;
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    if (errno != EPIPE) print_message("cannot write to standard output: " + describe_errno(errno));
    return status != 0 ? status : static_cast<int>(ErrorKind::io);
  } catch (const std::exception& error) {
    return report_error(error, invocation.format());
  }
}

void limit_malloc_arenas() {
#ifdef M_ARENA_MAX
  ::mallopt(M_ARENA_MAX, tuning::max_malloc_arenas);
#endif
}

// A shell stops its script on Ctrl-C only if the child died from the signal. An exit status of 130 is not
// enough.
void die_of_interruption(int status) {
  const int signal = cancelling_signal();
  if (signal != 0 && status == 128 + signal) die_from_signal(signal);
}

}  // namespace
}  // namespace canny

int main(int argc, char** argv) {
  canny::prepare_process();
  canny::limit_malloc_arenas();
  canny::install_out_of_memory_handler();
  if (canny::is_srun_prolog(*argv)) return canny::run_srun_prolog({argv + 1, argv + argc});
  const int status = canny::run({argv + 1, argv + argc});
  canny::die_of_interruption(status);
  canny::announce_exit(status);
  return status;
}
