// All that describes the command line, made from the declarations of the commands.
#pragma once

#include <string>
#include <vector>

#include "cli/commands/command.hpp"

namespace canny {

std::string overview(const std::vector<Command>& commands);
std::string usage_of(const Command& command);
std::string help_of(const Command& command);

bool takes_id(const Command& command);
// Its own paragraphs, and one that says what an ID is.
std::string description_of(const Command& command);

// "-t, --target DIR"
std::string spelling_of(const Option& option);

// Breaks a paragraph into lines. The first begins with `start`, and the others with `margin`.
std::string wrap(const std::string& start, const std::string& margin, const std::string& text);

// Those that users are told of.
std::vector<Command> public_commands(std::vector<Command> commands);

}  // namespace canny
