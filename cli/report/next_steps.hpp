// Decides which commands a receipt and `canny status` tell the user to type. Each of them must work.
#pragma once

#include <string>
#include <vector>

#include "cli/report/receipt.hpp"

namespace canny {

struct NextStep {
  std::string purpose;             // An example is "keep".
  std::string command;             // This is quoted for the shell.
  bool resolves_conflict = false;  // Only the user can choose such a step.
};

// The first step keeps as much of the output as possible. The list is empty if the transaction has ended.
std::vector<NextStep> next_steps(const Receipt& receipt);

// Returns indented lines, each of which starts with a newline.
std::string describe(const std::vector<NextStep>& steps);

}  // namespace canny
