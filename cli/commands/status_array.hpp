// Sums up a job array for `canny status`.
#pragma once

#include <string>

#include "cli/lookup/job_array.hpp"
#include "cli/report/json.hpp"

namespace canny {

// Returns several lines, without a last newline.
std::string describe(const JobArray& array);
Json to_json(const JobArray& array);

}  // namespace canny
