// Every subcommand. Each is defined in the file of its name.
#pragma once

#include <vector>

#include "cli/commands/command.hpp"

namespace canny {

// In the order of the help.
std::vector<Command> all_commands();

// Jobs.
Command run_command();
Command checkpoint_command();
Command resubmit_command();

// Tools that need no job.
Command extract_command();
Command cp_command();
Command rm_command();

// Transactions that exist already.
Command commit_command();
Command rollback_command();
Command recover_command();
Command status_command();
Command show_command();
Command export_command();

// The installation.
Command doctor_command();
Command write_manuals_command();

}  // namespace canny
