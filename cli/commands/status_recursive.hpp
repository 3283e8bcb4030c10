// Prints the result of `canny status --recursive`.
#pragma once

#include "cli/arguments/command.hpp"
#include "txn/base/basics.hpp"

namespace canny {

// Returns the exit status.
int print_status_below(const Invocation& invocation, const Path& directory);

}  // namespace canny
