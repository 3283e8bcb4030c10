// Parses canny's command line.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/arguments/command.hpp"

namespace canny {

// Fills in the invocation and its settings, sets the log level, and returns the command to run. For --help
// and --version, it prints the answer and returns nothing. Throws a usage Error for a bad command line.
std::optional<Command> parse_command_line(const std::vector<std::string>& arguments, Invocation& invocation);

}  // namespace canny
