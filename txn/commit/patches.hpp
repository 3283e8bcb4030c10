// Changes old files in place, and takes that back. The bytes that a patch destroys wait in the manifest's
// directory.
#pragma once

#include "txn/commit/layout.hpp"
#include "txn/manifest/manifest.hpp"

namespace canny {

// On return the saved bytes are synced.
void save_undo_data(Site& site, const Manifest& manifest, const Plan& plan);

// Both are safe to repeat, and sync the file.
void apply_patch(const Plan& plan, Layout& layout, EntryIndex index);
void revert_patch(const Manifest& manifest, const Plan& plan, Layout& layout, EntryIndex index);

}  // namespace canny
