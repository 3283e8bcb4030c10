// The last survey of a seeded shared directory. It runs on the first node, when all nodes have ended.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "stagers/directory/seed.hpp"
#include "txn/transaction.hpp"

namespace canny::directory {

// Syncs the directory, feeds all of the job's changes to the workspace, and marks the directory as surveyed.
// Throws Cancelled once `must_give_up` returns true. For `kept_directories`, see Mirror::keep_directories().
void survey_shared_directory(Transaction& transaction, Seed& seed,
                             const std::set<std::string>& kept_directories,
                             const std::function<bool()>& must_give_up);

}  // namespace canny::directory
