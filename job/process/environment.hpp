// Reads this process's environment, and builds the environment of a child process.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace canny {

using EnvironmentMap = std::map<std::string, std::string>;

// Returns nothing if the variable is unset or empty.
std::optional<std::string> environment_value(const char* name);

// Returns the value of the variable as a number, or 0 if the variable is unset or is not a number.
uint64_t environment_number(const char* name);

// Returns this process's environment as NAME=VALUE strings, with the given variables added or replaced.
std::vector<std::string> environment_with(const EnvironmentMap& variables);

}  // namespace canny
