// Runs the canny program for a short question. This code runs only with the user's ids.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace canny::spank {

struct Answer {
  int wait_status = 0;
  std::string output;
};

// Waits for the command's end, and collects its stdout. Returns nothing if the program cannot be started.
std::optional<Answer> run(std::vector<std::string> command, char** environment);

}  // namespace canny::spank
