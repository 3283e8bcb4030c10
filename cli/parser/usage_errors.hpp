// Builds the errors for a wrong command line, with a guess at what the user meant. All of them are usage
// Errors.
#pragma once

#include <string>
#include <vector>

#include "cli/arguments/command.hpp"
#include "txn/base/error.hpp"

namespace canny {

bool looks_like_option(const std::string& token);

// Returns an error whose hint is the command's usage line.
Error usage_error(const Command& command, const std::string& message);

// `arguments` is the whole command line, and `name` is the argument that is in the place of the command.
Error unknown_command(const std::string& name, const std::vector<std::string>& arguments);
Error unknown_option(const Command& command, const std::string& token);

// Throws if an option lacks its value, or if a flag has one. An unset shell variable can cause the first.
// CLI11 would take the next token as the value, so with $LOGS unset, `--direct $LOGS --hold` would publish
// the output.
void check_values(const Command& command, const std::vector<std::string>& tokens);

}  // namespace canny
