// Writes results to stdout and messages to stderr. For diagnostics that depend on the log level, use
// txn/base/log.hpp.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace canny {

// These two write a result to stdout. If any write fails, main() exits with an error.
void print_text(std::string_view text);
void print_line(std::string_view line);

// Writes "canny: MESSAGE" to stderr, even under --quiet.
void print_message(std::string_view message);

// Returns the number of columns, or nothing if the file descriptor is not a terminal.
std::optional<size_t> terminal_width(int fd);

}  // namespace canny
