#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "job/control/checkpoint_socket.hpp"
#include "txn/base/log.hpp"

namespace canny {

Command checkpoint_command() {
  return {
      .name = "checkpoint",
      .summary = "Inside a job, commit all its output so far",
      .examples = {{"./stage1 && canny checkpoint && ./stage2", "Keep the first stage if the second fails."}},
      .description =
          "Publishes what the job has written, and returns once that is synced. The job's other writers wait "
          "meanwhile. A later rollback returns to this point.\n"
          "Outside a job it does nothing, so a script can run with canny or without.",
      .run =
          [](const Invocation&) {
            if (!request_checkpoint()) log::debug("not inside a job, so there is nothing to commit");
            return 0;
          },
  };
}

}  // namespace canny
