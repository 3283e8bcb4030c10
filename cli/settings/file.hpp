// Reads a canny.toml file.
#pragma once

#include "cli/settings/settings.hpp"

namespace canny {

// Says whose file it is. Only the site's file may set limits.
enum class SettingsOwner { site, user };

// Applies the file to the settings, if the file exists. For a mistake in it, throws a usage Error that names
// the file and the line.
void read_settings_file(const Path& path, SettingsOwner owner, Settings& settings);

}  // namespace canny
