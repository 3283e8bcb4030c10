// Takes apart text that programs wrote, such as files in /proc and scontrol's output.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace canny {

// Splits the text at each separator and leaves out empty pieces. For example, "a||b" gives "a" and "b".
std::vector<std::string> split(std::string_view text, char separator);

// Returns the value of an unsigned number, or 0 if the whole text is not such a number.
uint64_t parse_number(std::string_view text, int base = 10);

}  // namespace canny
