// Protects the staged output of other transactions from this transaction's commit.
#pragma once

#include <set>
#include <string_view>

#include "txn/exec/open_target.hpp"
#include "txn/format/plan.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {

// Returns the directories that the plan would move or remove recursively, although another transaction has
// staged entries in them. That transaction finds its output by path, so it would lose the output.
std::set<EntryIndex> find_foreign_slots(OpenTarget& target, std::string_view transaction, const Plan& plan,
                                        PlanProgress& progress);

}  // namespace canny
