// Lists the output of a transaction with a shared directory, before its prepare phase has logged that output.
#pragma once

#include <string>

#include "txn/exec/open_target.hpp"
#include "txn/format/records.hpp"

namespace canny {

// Replaces the outputs in `contents` with what the shared directory holds at this moment. It does nothing if
// there is no such directory. No regular file is reported as complete.
//
// Only the job's own canny knows what it has seeded. So an entry counts as an unchanged copy, and is left
// out, if the target has an entry with the same path, type, size and mtime. Removals are not listed.
// A copy whose original has changed since, or that the seeding had not finished, is listed like output.
void list_current_outputs(OpenTarget& target, const std::string& transaction, ManifestContents& contents);

}  // namespace canny
