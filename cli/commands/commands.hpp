// Declares all subcommands. Each one is defined in the file that has its name.
#pragma once

#include <vector>

#include "cli/arguments/command.hpp"

namespace canny {

// Returns the commands in the order in which the help lists them.
std::vector<Command> all_commands();

// These commands are for jobs.
Command run_command();
Command checkpoint_command();
Command resubmit_command();

// These are the tools, which change a target without a job.
Command extract_command();
Command cp_command();
Command rm_command();

// These commands work on transactions that already exist.
Command commit_command();
Command rollback_command();
Command undo_command();
Command recover_command();
Command status_command();
Command show_command();
Command cat_command();
Command diff_command();
Command export_command();
Command history_command();
Command verify_command();

// These commands concern the installation.
Command sweep_command();
Command doctor_command();
Command write_manuals_command();
Command check_submission_command();
Command end_step_command();

}  // namespace canny
