#pragma once

#include "cli/settings/settings.hpp"
#include "txn/api/target_options.hpp"

namespace canny {

// The target at a path as the user gave it, with the workers and the scheduler that apply here.
TargetOptions make_target(const Settings& settings, const Path& path);

// Throws a usage Error unless the site's limits let a transaction begin on this resolved path.
void check_allowed(const Limits& limits, const Path& target);

}  // namespace canny
