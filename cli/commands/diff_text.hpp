// Compares two versions of one entry, with the system's diff program.
#pragma once

#include <optional>
#include <string>

#include "txn/export/export_item.hpp"

namespace canny {

// Returns a unified diff, or one line if the versions are binary or too large, or take too long to compare.
// The result is empty if the contents are equal. A version that is missing, or is neither a file nor a
// symlink, counts as empty. The `path` of each version must be printable, but the result has raw bytes.
std::string unified_diff(const std::optional<ExportItem>& before, const std::optional<ExportItem>& after);

// Escapes all in the text that could control a terminal. Newlines, tabs and backslashes stay.
std::string escape_for_terminal(std::string_view text);

}  // namespace canny
