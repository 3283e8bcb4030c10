#pragma once

#include <set>

#include "txn/publish/plan_progress.hpp"

namespace canny {

// The directories that the plan would move, or remove unseen, although another transaction has staged
// something in them. That one finds its output by path, and would lose it.
std::set<EntryIndex> find_foreign_slots(OpenTarget& target, std::string_view transaction, const Plan& plan,
                                        PlanProgress& progress);

}  // namespace canny
