// Decides what a job may do if its target is in S3. Such a job runs on one node, has no other target, and
// writes to an empty directory in scratch.
#pragma once

#include <string_view>

#include "job/api/options.hpp"
#include "txn/base/error.hpp"

namespace canny {

bool has_object_store_target(const RunOptions& options);

// Throws a usage Error if the job asks for something that cannot work in S3. `prefix` is "--", or "--canny-"
// under the plugin.
void check_object_store_options(const RunOptions& options, unsigned nodes, std::string_view prefix);

// Drops the settings that cannot work in S3, and chooses the capture. What the user has asked for with a flag
// stays, for check_object_store_options() to refuse.
RunOptions with_object_store_defaults(RunOptions options);

Error keep_old_error(std::string_view prefix);

}  // namespace canny
