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

constexpr size_t page_width = 100;
// That, or less if stdout is a narrower terminal.
size_t output_width();

// Breaks a paragraph into lines. The first begins with `start`, and the others with `margin`.
std::string wrap(const std::string& start, const std::string& margin, const std::string& text,
                 size_t width = output_width());

// Those that users are told of.
std::vector<Command> public_commands(std::vector<Command> commands);

}  // namespace canny
