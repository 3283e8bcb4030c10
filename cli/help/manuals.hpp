// The files that are installed beside the program. The build makes them with `canny write-manuals`.
#pragma once

#include <string>
#include <vector>

#include "cli/commands/command.hpp"

namespace canny {

// In roff.
std::string main_page(const std::vector<Command>& commands);
std::string command_page(const Command& command);
std::string settings_page();

// A canny.toml with every setting explained and commented out.
std::string sample_settings();

std::string bash_completion(const std::vector<Command>& commands);
std::string zsh_completion(const std::vector<Command>& commands);

}  // namespace canny
