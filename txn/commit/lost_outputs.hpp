// Finds the files that something has deleted from inside staged directories, as a purge of old files does.
#pragma once

#include "txn/commit/layout.hpp"
#include "txn/manifest/records.hpp"

namespace canny {

// Compares the manifest's outputs with each new tree that the layout says is still in its slot. The slots
// themselves are the business of the check and of the survey. The contents must have been read with outputs.
std::vector<Problem> lost_outputs(Site& site, const ManifestContents& contents, const Plan& plan,
                                  Layout& layout);

}  // namespace canny
