// Implements `canny show --timeline`.
#pragma once

#include "cli/arguments/command.hpp"
#include "cli/lookup/lookup.hpp"

namespace canny {

CommandOption timeline_option();

// Throws a usage Error if --timeline is given a wrong file name, or a file and several transactions.
void check_timeline_option(const Invocation& invocation);

// Prints the chart or its JSON, or writes it to the file that the option names. Returns the exit status.
int show_timeline(const Invocation& invocation, const FoundTransaction& found);

}  // namespace canny
