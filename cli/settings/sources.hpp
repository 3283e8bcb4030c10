// Where settings come from. Flags beat variables, which beat the user's file and then the site's.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/settings/settings.hpp"

namespace canny {

using Flags = std::map<std::string, std::vector<std::string>>;

// Throws a usage Error that names the flag, the variable, or the file and line.
Settings load_settings(const Flags& flags);

// Fixed when canny is built, so that no user can switch the limits off.
Path site_file();
std::optional<Path> user_file();

// canny's directory below $XDG_CONFIG_HOME or the like, or below its default in the home directory.
std::optional<Path> user_directory(const char* variable, const char* in_home);

}  // namespace canny
