// Finds out whether a job is a person's session at a terminal, and whether that terminal has hung up.
#pragma once

#include <string>
#include <vector>

namespace canny {

// Returns true if the command is a shell that will read its commands from the terminal on stdin.
bool is_interactive_shell(const std::vector<std::string>& command);

// Returns true if stdin, stdout or stderr was a terminal, and that terminal is gone.
bool has_terminal_hung_up();

}  // namespace canny
