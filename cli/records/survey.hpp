// All the transactions in one target or in many.
#pragma once

#include <vector>

#include "cli/records/lookup.hpp"

namespace canny {

struct Survey {
  std::vector<Found> found;  // each is on its target; by target, then oldest first
  int status = 0;  // not 0 if a target that the index names could not be read, which has been reported
};

enum class Reach { itself, and_below };  // below, as far as the index knows

Survey survey_of(const Settings& settings, const Path& directory, Reach reach);

// The working directory and the targets in the index.
Survey survey_all(const Settings& settings);

}  // namespace canny
