// A sample job whose commit needs every kind of step, such as replacing, patching, moving, linking and
// removing.
#pragma once

#include "tests/unit/txn/test_environment.hpp"

namespace canny::test::sample_job {

// Fills the target with the entries that exist before the job.
void make_old_tree(const TestEnvironment& environment);
// Makes the job's changes, but does not commit them. The file "marker" is closed last.
void run(Transaction& transaction);
// Returns the tree that the target must have after the commit.
const Tree& new_tree();

}  // namespace canny::test::sample_job
