#include "cli/commands/commands.hpp"

namespace canny {

std::vector<Command> all_commands() {
  return {
      run_command(),
      checkpoint_command(),
      resubmit_command(),

      extract_command(),
      cp_command(),
      rm_command(),

      commit_command(),
      rollback_command(),
      undo_command(),
      recover_command(),
      status_command(),
      show_command(),
      cat_command(),
      diff_command(),
      export_command(),
      history_command(),
      verify_command(),

      sweep_command(),
      doctor_command(),
      write_manuals_command(),
      check_submission_command(),
      end_step_command(),
  };
}

}  // namespace canny
