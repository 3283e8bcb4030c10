// Loads the settings from all their sources. From strongest to weakest, these are flags, variables, the
// user's file and the site's file.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/settings/settings.hpp"

namespace canny {

using FlagValues = std::map<std::string, std::vector<std::string>>;

// For a bad value, throws a usage Error that names the flag, the variable, or the file and line.
Settings load_settings(const FlagValues& flags);

// This path is fixed when canny is built, so that no user can switch off the limits by naming another file.
Path site_file();
std::optional<Path> user_file();

// Returns canny's directory below an XDG base directory. For example, ("XDG_CONFIG_HOME", ".config") gives
// $XDG_CONFIG_HOME/canny, or ~/.config/canny if the variable is not an absolute path.
std::optional<Path> user_directory(const char* variable, const char* in_home);

}  // namespace canny
