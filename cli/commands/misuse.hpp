// What is wrong with a command line, and what its author probably meant. All are usage Errors.
#pragma once

#include <string>
#include <vector>

#include "cli/commands/command.hpp"
#include "txn/base/error.hpp"

namespace canny {

bool looks_like_option(const std::string& word);

// With the command's usage as the hint.
Error misuse(const Command& command, const std::string& message);

// `arguments` is the whole command line, in which `name` stands where the command should.
Error unknown_command(const std::string& name, const std::vector<std::string>& arguments);
Error unknown_option(const Command& command, const std::string& word);

// Throws for an option that lacks its value, as an unset shell variable leaves it, or has one too many. CLI11
// would take the next word for the value, and so `--direct $LOGS --hold` would publish.
void check_values(const Command& command, const std::vector<std::string>& words);

}  // namespace canny
