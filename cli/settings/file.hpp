#pragma once

#include "cli/settings/settings.hpp"

namespace canny {

// Only the site may set limits.
enum class Author { site, user };

// Applies a canny.toml, if it exists. Throws a usage Error that names the file and the line.
void read_settings_file(const Path& path, Author author, Settings& settings);

}  // namespace canny
