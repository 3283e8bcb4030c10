#include "job/text/print.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>

#include <cstdio>

namespace canny {
namespace {

void write_to(std::FILE* stream, std::string_view text) {
  // The stream remembers a failure, and main() checks for it.
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stream));
}

}  // namespace

void print_text(std::string_view text) { write_to(stdout, text); }

void print_line(std::string_view line) {
  write_to(stdout, line);
  write_to(stdout, "\n");
}

void print_message(std::string_view message) {
  static_cast<void>(std::fflush(stdout));  // This keeps the lines in order if both streams go to one log.
  write_to(stderr, fmt::format("canny: {}\n", message));
}

std::optional<size_t> terminal_width(int fd) {
  winsize size{};
  if (::ioctl(fd, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace canny
