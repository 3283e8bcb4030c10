// Whether the target's path still leads to the directory that was opened.
#pragma once

#include "txn/exec/open_target.hpp"

namespace canny {

// Throws TargetMoved unless the path leads to this transaction. It is safe while a view covers the path.
void require_in_place(const OpenTarget& target, std::string_view transaction);

// True if something has deleted the target itself.
bool is_target_deleted(const OpenTarget& target);

}  // namespace canny
