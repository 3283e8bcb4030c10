// Finds and deletes the output that a stalled transaction has saved in scratch or in a rescue directory.
#pragma once

#include "txn/api/owner.hpp"
#include "txn/format/records.hpp"
#include "txn/format/state.hpp"

namespace canny {

std::string snapshot_name(std::string_view transaction);

// The directory that holds a transaction's kept output, if this node can see it.
std::optional<Path> find_saved_output(const ManifestHeader& header, const std::optional<Path>& hint);
// An owner who could not reach the target to say `stalled` may still have kept the rest.
bool is_stalled(State state, const std::optional<ManifestHeader>& header);

// True if this owner kept the output there. It has then stopped shipping, whether or not it is known to be
// dead.
bool has_stopped_shipping(const Owner& owner, const Path& saved_in, std::string_view transaction);

// False if the header names a rescue directory, and this node does not have that same directory.
bool can_see_rescue(const ManifestHeader& header);
// For Header::rescue_inode.
uint64_t rescue_parent_inode_number(const Path& rescue);

// Whether the directory holds a complete snapshot of the transaction.
bool holds_snapshot(const Path& directory, std::string_view transaction);

// Deletes it, once the target has all.
void delete_saved_output(const Path& path, std::string_view transaction);

// Frees the scratch of a transaction whose process died on this host, unless output is kept there.
void discard_dead_scratch(const Path& path, std::string_view transaction);

}  // namespace canny
