// Decides what a job may do if its target is in S3. Such a job runs on one node, has no other target, and
// writes to an empty directory in scratch.
#pragma once

#include <string>
#include <string_view>
#include <vector>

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

// Returns the words with asterisks in place of the secret key and the session token of this environment.
std::vector<std::string> without_secrets(std::vector<std::string> words);

}  // namespace canny
