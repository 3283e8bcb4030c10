// Conflict copies, which --on-conflict=both makes. The other process's version keeps its name, and the
// transaction's version is published beside it as `NAME.conflict-ID`. That is an ordinary step of the plan,
// so it is finished or undone with the rest of the commit.
//
// A patch has no whole version of its file, because the bytes that the job left alone are gone. Its conflict
// copy is an excerpt: a new file with only the bytes that the job wrote.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "txn/api/report.hpp"
#include "txn/format/plan.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {

// Returns the name of a conflict copy. `attempt` counts from 1, and gives other names if the first is taken.
// A long name is shortened to make room for the suffix.
std::string conflict_name(std::string_view name, std::string_view transaction, unsigned attempt);

// Creates the excerpt `index` in its slot, which must not exist, and syncs the file. Throws DataLoss if the
// data of the patch is gone.
void write_excerpt(const Plan& plan, PlanProgress& progress, EntryIndex index);

// Returns the value for CommitReport::conflict_copies.
std::map<std::string, ConflictCopy, std::less<>> conflict_copies_of(const Plan& plan);

// Returns a report that has those copies, and what the plan leaves out.
CommitReport report_of_conflicts(const Plan& plan);

}  // namespace canny
