// Finds and deletes the output that a stalled transaction has saved in scratch or in a rescue directory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "txn/api/owner.hpp"
#include "txn/base/basics.hpp"
#include "txn/format/records.hpp"
#include "txn/format/state.hpp"

namespace canny {

// Returns the name of the snapshot's file in the directory of the saved output.
std::string snapshot_name(std::string_view transaction);

// Returns true for the name of a file with output, or of a snapshot that was never finished.
bool is_scratch_file(std::string_view name);

// Given the directory of one branch in scratch or in the rescue directory, returns that of another branch.
Path directory_of_branch(const Path& directory, uint32_t branch);

// Returns the directory that holds a branch's saved output, if this node can see it. It tries `hint`, the
// rescue directory and scratch, in that order. The hint may be the directory of any branch.
std::optional<Path> find_saved_output(const ManifestHeader& header, const std::optional<Path>& hint);
// Returns true for the state `stalled`, and for an `open` transaction that has saved output. An owner that
// could not reach the target could not rename the manifest, but may still have saved its output.
bool is_stalled(ManifestState state, const std::optional<ManifestHeader>& header);

// Returns true if this owner saved the output in `saved_in`. The owner has then stopped shipping, even if it
// is not known to be dead.
bool has_stopped_shipping(const Owner& owner, const Path& saved_in, std::string_view transaction);

// Returns false if the header names a rescue directory, and this node does not see that same directory.
bool can_see_rescue(const ManifestHeader& header);
// Returns the value for ManifestHeader::rescue_parent_inode_number, or 0 if the stat fails.
uint64_t rescue_parent_inode_number(const Path& rescue);

// Returns true if the directory holds a complete snapshot of the transaction that belongs to the calling
// user.
bool holds_snapshot(const Path& directory, std::string_view transaction);

// Deletes the saved output and its directory, when the output is no longer needed. A failure is only logged.
void delete_saved_output(const Path& path, std::string_view transaction);

}  // namespace canny
