// Numbers, times and names as a person reads them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

enum class Format { text, json };

std::string format_count(uint64_t count);  // 6,836
std::string format_size(uint64_t bytes);   // 47 MB
std::string format_duration(Duration duration);
std::string format_time(Timestamp time);  // local, to the second

// "1 entry", "6,836 entries"
std::string counted(uint64_t count, std::string_view one, std::string_view many);

// A word that bash reads back as these bytes, and that is safe to print.
std::string shell_word(std::string_view bytes);
std::string shell_words(const std::vector<std::string>& words);

// Lines with their columns aligned. `alignment` has an `l` or an `r` for each column.
std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);

// Write results to stdout. main() fails if any could not be written.
void print_text(std::string_view text);
void print_line(std::string_view line);

// Writes to stderr after the program's name, even if canny is quiet.
void print_message(std::string_view message);

}  // namespace canny
