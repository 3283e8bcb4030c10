// What a commit records so that it can be taken back: old attributes in the plan, and the bytes that a patch
// destroys in the manifest's directory.
#pragma once

#include "txn/commit/facts.hpp"
#include "txn/manifest/manifest.hpp"

namespace canny {

// Fills in the fields that are "found by the check".
void plan_undo(Site& site, Plan& plan, Layout& layout, const Facts& facts);

// On return the saved bytes are synced.
void save_undo_data(Site& site, const Manifest& manifest, const Plan& plan);

// Both are safe to repeat, and sync the file.
void apply_patch(const Plan& plan, Layout& layout, EntryIndex index);
void revert_patch(const Manifest& manifest, const Plan& plan, Layout& layout, EntryIndex index);

}  // namespace canny
