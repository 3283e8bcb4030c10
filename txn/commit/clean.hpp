// The two ends of a transaction, and the only code that deletes data. Both are safe to repeat.
#pragma once

#include "txn/commit/layout.hpp"
#include "txn/manifest/manifest.hpp"

namespace canny {

// For state `done`: deletes the slots, gives directories their last attributes, and deletes the lock and the
// manifest. What cannot be deleted goes back to its real name, and is returned.
std::vector<Problem> clean_up(Site& site, Manifest& manifest, const Plan& plan, Layout& layout);

// For state `dropped`: deletes all that was staged, then the manifest, and the target if it was made for
// this.
void sweep(Site& site, Manifest& manifest, const ManifestContents& contents);

}  // namespace canny
