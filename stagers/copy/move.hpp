#pragma once

#include <atomic>
#include <vector>

#include "stagers/copy/source.hpp"
#include "txn/api/report.hpp"

namespace canny {

// Removes what was copied, once the copy is committed. What is new or has changed since it was read stays, as
// does a directory given as `dir/.`. Returns what should have gone and did not, with paths as they were
// given.
std::vector<Problem> remove_sources(const SourceTree& sources, const std::atomic<bool>& cancel);

}  // namespace canny
