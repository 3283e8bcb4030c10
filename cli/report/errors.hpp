// Prints the error with which a command, or one step of it, has failed.
#pragma once

#include <exception>

#include "cli/report/output_format.hpp"

namespace canny {

// Prints the message to stderr, and in JSON format also an object to stdout. Returns the exit status.
int report_error(const std::exception& error, OutputFormat format);

}  // namespace canny
