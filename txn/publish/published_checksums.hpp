// The step of a commit that --checksums adds. Only now is the content of a patched file certain.
#pragma once

#include <map>
#include <string>

#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/plan.hpp"

namespace canny {

// Call this after the attach phase, while the commit holds its lock. It reads each published file whose
// checksum the manifest lacks, logs the results, and returns them as CommitReport::checksums. A file that
// cannot be read causes only a warning.
std::map<std::string, std::string> record_published_checksums(OpenTarget& target, Manifest& manifest,
                                                              const Plan& plan);

// Returns those results to the recovery of a commit that is `done`. The files may have changed by then, so
// they are not read again.
std::map<std::string, std::string> logged_published_checksums(Manifest& manifest, const Plan& plan);

}  // namespace canny
