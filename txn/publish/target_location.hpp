// Finds out whether the target's path still leads to the directory that the transaction opened.
#pragma once

#include <string_view>

#include "txn/api/target_identity.hpp"
#include "txn/exec/open_target.hpp"

namespace canny {

// Throws TargetMoved unless the path still leads to this transaction's target. It is safe to call while a
// view is mounted over the path.
void require_target_not_moved(const OpenTarget& target, std::string_view transaction);

// Returns what tells the target from another directory with the same path. On NFS, this also makes the client
// forget the names in the target that it has failed to find.
TargetIdentity identity_of(const OpenTarget& target);
bool is_same_directory(const TargetIdentity& one, const TargetIdentity& other);

// Returns true if something has deleted the target directory itself.
bool is_target_deleted(const OpenTarget& target);

}  // namespace canny
