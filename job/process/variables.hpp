// Reads the variables in a path that has passed through no shell, such as one in canny.toml or on an #SBATCH
// line.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace canny {

// `text` is what follows a dollar sign. This removes NAME or {NAME} from its front, and returns the name. It
// returns an empty string if no name follows. Throws a usage Error for syntax that only a shell understands.
std::string take_variable_name(std::string_view& text);

// Returns nothing if the variable is unset or empty. $USER and $HOME have a value even in an empty
// environment.
std::optional<std::string> path_variable(const std::string& name);

}  // namespace canny
