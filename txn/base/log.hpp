// Writes log messages to stderr. Any thread may call these functions. Only log.cpp includes spdlog, so that
// this header is quick to compile.
#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace canny::log {

enum class Level { trace, debug, notice, warning, silent };

// Sets the lowest level that is printed. The initial level is `notice`.
void set_level(Level level);
bool enabled(Level level);
// Prints the message whatever the current level is.
void write(Level level, std::string_view message);

template <class... Args>
void at(Level level, fmt::format_string<Args...> format, Args&&... args) {
  if (enabled(level)) write(level, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void trace(fmt::format_string<Args...> format, Args&&... args) {
  at(Level::trace, format, std::forward<Args>(args)...);
}

template <class... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  at(Level::debug, format, std::forward<Args>(args)...);
}

// Logs a message that users see unless they have asked for quiet output.
template <class... Args>
void notice(fmt::format_string<Args...> format, Args&&... args) {
  at(Level::notice, format, std::forward<Args>(args)...);
}

template <class... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  at(Level::warning, format, std::forward<Args>(args)...);
}

}  // namespace canny::log
