// Generates the text of --help from the declarations of the commands.
#pragma once

#include <string>
#include <vector>

#include "cli/arguments/command.hpp"

namespace canny {

std::string overview(const std::vector<Command>& commands);
std::string usage_of(const Command& command);
std::string help_of(const Command& command);

bool takes_id(const Command& command);
// Returns the command's description. If the command takes an ID, a paragraph that explains IDs is added.
std::string description_of(const Command& command);

// Returns a text such as "-t, --target DIR".
std::string option_syntax(const CommandOption& option);

constexpr size_t page_width = 100;
// Returns page_width, or less if stdout is a narrower terminal.
size_t output_width();

// Breaks a paragraph into lines. The first line begins with `start`, and each later line with `margin`.
std::string wrap(const std::string& start, const std::string& margin, const std::string& text,
                 size_t width = output_width());

// Returns the commands without the internal ones.
std::vector<Command> public_commands(std::vector<Command> commands);

}  // namespace canny
