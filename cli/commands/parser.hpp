#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/commands/command.hpp"

namespace canny {

// Fills in the invocation, settings included, sets the level of the log, and returns the command to run.
// Returns nothing once it has answered --help or --version. Throws a usage Error.
std::optional<Command> parse_command_line(const std::vector<std::string>& arguments, Invocation& invocation);

}  // namespace canny
