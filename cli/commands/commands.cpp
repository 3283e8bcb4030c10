#include "cli/commands/commands.hpp"

namespace canny {

std::vector<Command> all_commands() {
  return {
      // Jobs.
      run_command(),
      checkpoint_command(),
      resubmit_command(),

      // Tools that need no job.
      extract_command(),
      cp_command(),
      rm_command(),

      // Transactions that exist already.
      commit_command(),
      rollback_command(),
      recover_command(),
      status_command(),
      show_command(),
      export_command(),

      // The installation.
      doctor_command(),
      write_manuals_command(),
  };
}

}  // namespace canny
