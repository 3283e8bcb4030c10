// The part of `canny status` that lists kept old versions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/lookup/kept_versions.hpp"
#include "cli/report/json.hpp"

namespace canny {

// There is one row for each transaction and target.
struct KeptRow {
  FoundKept found;
  std::optional<uint64_t> bytes;  // This is known only for the user's own.
};

std::vector<KeptRow> kept_rows(const Settings& settings, const std::optional<Path>& directory);

Json to_json(const std::vector<KeptRow>& rows);
// Returns a table, and the commands that act on its rows.
std::string describe(const std::vector<KeptRow>& rows);

}  // namespace canny
