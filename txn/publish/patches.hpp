// Applies patches to old files in place, and undoes them. The bytes that a patch overwrites or cuts off are
// saved in undo files in the manifest's directory.
#pragma once

#include <vector>

#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/plan.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {

// Verifies that each patched file can be opened for writing, and writes the undo files. On return, the undo
// files are synced.
void save_undo_data(OpenTarget& target, const Manifest& manifest, const Plan& plan);

// Applies one entry's patch, and syncs the file. It is safe to repeat. Throws DataLoss if something has
// deleted the patch's staged bytes.
void apply_patch(Manifest& manifest, const Plan& plan, PlanProgress& progress, EntryIndex index);

// Frees the space that save_undo_data() has reserved for an undo on a full target.
void delete_reserve(const Manifest& manifest);

// Returns the patched entries whose undo files something has deleted.
std::vector<EntryIndex> lost_undo_data(const Manifest& manifest, const Plan& plan);

// Returns the appends that may have begun, and whose staged bytes something has deleted. Without those bytes,
// canny cannot tell its own append from that of another process.
std::vector<EntryIndex> unverifiable_appends(const Plan& plan, PlanProgress& progress,
                                             const std::vector<EntryIndex>& patched);

// Undoes the patches of these entries, and syncs the files. It is safe to repeat, and needs no free space.
void revert_patches(OpenTarget& target, Manifest& manifest, const Plan& plan, PlanProgress& progress,
                    const std::vector<EntryIndex>& patched);

}  // namespace canny
