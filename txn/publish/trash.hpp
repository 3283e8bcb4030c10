// Removal from a target that has no room even for a manifest. The hidden name alone says what is to be done.
#pragma once

#include "txn/api/report.hpp"
#include "txn/exec/open_target.hpp"

namespace canny {

// Hides one entry of the target in one rename, and deletes it. What cannot be deleted gets its name back.
CommitReport remove_by_trash(OpenTarget& target, const std::string& name);

// Finishes a removal that was cut short.
void empty_trash(OpenTarget& target, std::string_view id);

}  // namespace canny
