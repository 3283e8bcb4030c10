// The last survey of a seeded shared directory. It runs on the first node, when all nodes have ended.
#pragma once

#include <functional>

#include "stagers/directory/seed.hpp"
#include "txn/transaction.hpp"

namespace canny::directory {

// Syncs the directory, feeds all of the job's changes to the workspace, and marks the directory as surveyed.
// Throws Cancelled once `must_give_up` returns true.
void survey_shared_directory(Transaction& transaction, Seed& seed, const std::function<bool()>& must_give_up);

}  // namespace canny::directory
