// Formats numbers, times, commands and tables for people to read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/escape.hpp"

namespace canny {

std::string format_count(uint64_t count);  // An example is "6,836".
std::string format_size(uint64_t bytes);   // An example is "47 MB".
std::string format_duration(Duration duration);
std::string format_time(Timestamp time);  // The result is in local time, to the second.

// Returns the count with the right form of its noun, such as "1 entry" or "6,836 entries".
std::string format_counted(uint64_t count, std::string_view one, std::string_view many);

// Applies shell_quote() to each argument of a command.
std::string shell_join(const std::vector<std::string>& arguments);

// Returns the rows as lines with aligned columns. `alignment` has one letter for each column: `l` for left or
// `r` for right.
std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);

}  // namespace canny
