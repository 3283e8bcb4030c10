// Finds out whether the target's path still leads to the directory that the transaction opened.
#pragma once

#include <string_view>

#include "txn/exec/open_target.hpp"

namespace canny {

// Throws TargetMoved unless the path still leads to this transaction's target. It is safe to call while a
// view is mounted over the path.
void require_target_not_moved(const OpenTarget& target, std::string_view transaction);

// Returns true if something has deleted the target directory itself.
bool is_target_deleted(const OpenTarget& target);

}  // namespace canny
