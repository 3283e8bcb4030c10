// The lines of a receipt that are about conflicts. Each line is indented, and starts with a newline.
#pragma once

#include <string>

#include "cli/report/receipt.hpp"

namespace canny {

// Says where --on-conflict=both has put the transaction's versions.
std::string list_conflict_copies(const CommitReport& report);

// Names --direct if a job and somebody else have created the same path. Otherwise the result is empty.
std::string advice_on_shared_files(const Receipt& receipt);

}  // namespace canny
