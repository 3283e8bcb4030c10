// Writes one line of JSON to syslog for each transaction that ends, so that a site can see how canny is used.
#pragma once

#include "cli/report/receipt.hpp"

namespace canny {

// Call this before any thread starts.
void enable_system_log();

// Does nothing unless the log is enabled. It waits one second at most, even if the syslog daemon does not
// read.
void log_to_system(const Receipt& receipt);

}  // namespace canny
