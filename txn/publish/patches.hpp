// Changes old files in place, and takes that back. The bytes that a patch destroys wait in the manifest's
// directory.
#pragma once

#include "txn/format/manifest.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {

// On return the saved bytes are synced.
void save_undo_data(OpenTarget& target, const Manifest& manifest, const Plan& plan);

// Safe to repeat. It syncs the file. Throws DataLoss if something has deleted the patch's bytes.
void apply_patch(Manifest& manifest, const Plan& plan, PlanProgress& progress, EntryIndex index);

// The patched entries whose saved bytes something has deleted.
std::vector<EntryIndex> lost_undo_data(const Manifest& manifest, const Plan& plan);

// The appends that may have begun and whose bytes something has deleted. Without those bytes, canny cannot
// tell its own append from somebody else's.
std::vector<EntryIndex> unverifiable_appends(const Plan& plan, PlanProgress& progress,
                                             const std::vector<EntryIndex>& patched);

// Takes back these entries' patches, and syncs the files. It is safe to repeat, and needs no free space.
void revert_patches(OpenTarget& target, Manifest& manifest, const Plan& plan, PlanProgress& progress,
                    const std::vector<EntryIndex>& patched);

}  // namespace canny
