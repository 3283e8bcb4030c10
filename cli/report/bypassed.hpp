// Lists the files that a job has changed on the target outside its transaction. A rollback leaves them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/base/basics.hpp"

namespace canny {

// `direct_changes` comes from the transaction. If it is not known, the result names the globs of --direct
// instead.
std::vector<Problem> bypassed_files(const JobDescription& job, const Path& target,
                                    const std::optional<std::vector<std::string>>& direct_changes);

}  // namespace canny
