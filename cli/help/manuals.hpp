// Generates the man pages, shell completions and sample settings that are installed with the program. The
// build writes them with `canny write-manuals`.
#pragma once

#include <string>
#include <vector>

#include "cli/arguments/command.hpp"

namespace canny {

// These return man pages, in roff format.
std::string main_page(const std::vector<Command>& commands);
std::string command_page(const Command& command);
std::string settings_page();

// Returns a canny.toml in which every setting is explained and commented out.
std::string sample_settings();

std::string bash_completion(const std::vector<Command>& commands);
std::string zsh_completion(const std::vector<Command>& commands);

}  // namespace canny
