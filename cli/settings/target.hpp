// Applies the settings and the site's limits to a target.
#pragma once

#include "cli/settings/settings.hpp"
#include "txn/api/target_options.hpp"

namespace canny {

// Resolves the path or URL that the user gave, and returns the target with its number of workers, its
// timeouts and the means to ask Slurm about other owners.
TargetOptions make_target(const Settings& settings, const Path& path);

// Throws a usage Error unless the site's limits allow a transaction to begin at this resolved path.
void check_allowed(const SiteLimits& limits, const Path& target);

}  // namespace canny
