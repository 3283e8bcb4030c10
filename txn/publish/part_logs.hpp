// Reads what other nodes have written to the target, but the manifest does not list yet.
#pragma once

#include <string_view>

#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/records.hpp"

namespace canny {

// Adds the directory records of the parts that have not been merged yet. With those records, a rollback can
// find every slot from the target alone.
//
// With WithOutputs::yes, it also adds the outputs of those parts, and the entries of a shared directory whose
// changes have not been logged yet.
void add_unmerged_records(OpenTarget& target, std::string_view transaction, WithOutputs with_outputs,
                          ManifestContents& contents);

}  // namespace canny
