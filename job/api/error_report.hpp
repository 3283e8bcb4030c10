// Turns any exception into the message, the hint and the exit status that the user gets.
#pragma once

#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/api/report.hpp"

namespace canny {

struct ErrorReport {
  std::string message;
  std::string hint;
  int exit_status = 0;
  std::vector<Problem> conflicts;
  std::vector<Problem> lost;
  // The following fields are not saved in a receipt.
  std::optional<ConflictRemedy> remedy;  // This is set for a conflict.
  bool rules_out_commit = false;         // The stalled output can only be exported.
  bool has_changed_target = false;       // An undo was incomplete, so the target is not as it was.

  static ErrorReport from(const std::exception& error);
};

// Returns the message, the affected paths and the hint as lines for stderr, without the program's name.
std::string describe(const ErrorReport& error_report);

// Returns an indented line for each of the first 20 problems, and then a line that counts the rest. Each line
// starts with a newline, and `label` goes before each path.
std::string list_problems(std::string_view label, const std::vector<Problem>& problems);

}  // namespace canny
