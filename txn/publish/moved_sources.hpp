// The commit of a branch that removes the sources of `canny cp --move`.
//
// Such a branch takes no lock, and changes nothing until the commit is decided. It then removes each source
// where it is, straight after a look at it. So a source that has changed in the meantime stays, even if that
// time included a crash, and a source that cannot be removed does not keep the copy from being published.
#pragma once

#include <vector>

#include "txn/api/report.hpp"
#include "txn/api/transaction_options.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/plan.hpp"

namespace canny {

// With OnConflict::theirs the commit may leave out some copies, so all sources then stay.
Plan plan_for_moved_sources(OnConflict on_conflict);

// Returns false if one of the first branch's outputs is missing or has another size. Much time may pass
// between a crash and its recovery, and somebody who still sees the sources may delete the copies.
bool are_copies_in_place(OpenTarget& target, Manifest& manifest);

// Removes the entries that `changes` would remove, unless they have changed. It is safe to repeat. In the
// result, the entries that stay are the leftovers.
CommitReport remove_moved_sources(OpenTarget& target, const Plan& changes);

}  // namespace canny
