// Reads the variables in a path that has passed through no shell, such as one in canny.toml or on an #SBATCH
// line.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace canny {

// Holds some literal text, and the name of the variable that follows it.
struct TextAndVariable {
  std::string text;
  std::string variable;  // This is empty in the last piece, and only there.
};

// Splits the text after each $NAME and ${NAME}. `$$` stands for a dollar sign, and so does a `$` that no name
// follows. Throws a usage Error for syntax that only a shell understands.
std::vector<TextAndVariable> split_at_variables(std::string_view text);

using VariableLookup = std::function<std::optional<std::string>(const std::string&)>;

// Replaces those variables. Returns nothing if one of them has no value.
std::optional<std::string> expand_variables(std::string_view text, const VariableLookup& look_up);

// Returns nothing if the variable is unset or empty. $USER and $HOME have a value even in an empty
// environment.
std::optional<std::string> path_variable(const std::string& name);

}  // namespace canny
