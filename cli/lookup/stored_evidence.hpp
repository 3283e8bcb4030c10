// Keeps the evidence of a job whose transaction another command is about to roll back.
#pragma once

#include <chrono>
#include <optional>

#include "cli/lookup/lookup.hpp"

namespace canny {

// Returns the transaction's receipt, which names the evidence if there is any. A failure is only logged.
Receipt with_evidence_kept(const FoundTransaction& found, std::chrono::seconds lifetime,
                           const std::optional<Path>& saved_in);

}  // namespace canny
