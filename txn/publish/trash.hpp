// Removes an entry from a target that is too full even for a manifest. The entry is renamed to
// `.canny-<id>-trash`, and that name alone tells recovery to delete it.
#pragma once

#include <string>
#include <string_view>

#include "txn/api/report.hpp"
#include "txn/exec/open_target.hpp"

namespace canny {

// Hides one entry of the target with one rename, and then deletes it. If some of it cannot be deleted, the
// remainder gets the original name back.
CommitReport remove_by_trash(OpenTarget& target, const std::string& name);

// Finishes such a removal after an interruption.
void empty_trash(OpenTarget& target, std::string_view id);

}  // namespace canny
