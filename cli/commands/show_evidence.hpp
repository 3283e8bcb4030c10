// The part of `canny show` that gives the evidence which a rollback has kept.
#pragma once

#include "cli/receipts/evidence.hpp"
#include "cli/report/json.hpp"

namespace canny {

// With `is_summary`, both leave out the list of what was discarded.
void print_evidence(const std::string& id, const Evidence& evidence, bool is_summary);
Json to_json(const Evidence& evidence, bool is_summary);

}  // namespace canny
