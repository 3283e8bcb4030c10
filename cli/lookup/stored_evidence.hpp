// Collects the evidence of a job whose transaction another command is about to roll back.
#pragma once

#include <optional>

#include "cli/lookup/lookup.hpp"
#include "cli/receipts/evidence.hpp"

namespace canny {

// A failure is only logged. The caller saves the result once the rollback has happened.
Evidence collect_stored_evidence(const FoundTransaction& found, Takeover takeover,
                                 const std::optional<Path>& saved_in);

}  // namespace canny
