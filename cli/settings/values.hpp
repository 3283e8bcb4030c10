// Reads values as people type them. A bad one throws a usage Error that shows the value and the right form.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace canny {

// "10G", "10 GiB" and "1.5t" count in powers of 1024, and "10 GB" in powers of 1000, as in coreutils.
uint64_t parse_size(std::string_view text);

// "7d", "1h30m", "2 weeks", or Slurm's "2-12:00:00".
std::chrono::seconds parse_age(std::string_view text);

uint64_t parse_count(std::string_view text, uint64_t least, uint64_t most);

bool parse_switch(std::string_view text);

// The index of the choice.
size_t parse_choice(std::string_view text, const std::vector<std::string>& choices);

// "a|b" gives "a" and "b". Empty parts are left out.
std::vector<std::string> split(std::string_view text, char separator);

// Nothing if the variable is unset or empty.
std::optional<std::string> environment_value(const char* name);

// Replaces $NAME and ${NAME}. Nothing if one of them has no value.
using VariableLookup = std::function<std::optional<std::string>(const std::string&)>;
std::optional<std::string> expand_variables(std::string_view text, const VariableLookup& look_up);

}  // namespace canny
