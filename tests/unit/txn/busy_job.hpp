// A job whose commit has every kind of step.
#pragma once

#include "tests/unit/txn/playground.hpp"

namespace canny::test::busy_job {

void make_old_tree(const Playground& playground);
void run(Transaction& transaction);
const Tree& new_tree();

}  // namespace canny::test::busy_job
