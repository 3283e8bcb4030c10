// Takes in a shared directory for a checkpoint, between two steps of a batch script.
//
// The last survey lets the commit rename the job's files out of the directory. But after a checkpoint the
// script goes on, with its working directory and its open files in there. So here the changes are copied, and
// each entry then counts as a seeded copy of what was published.
#pragma once

#include "stagers/directory/direct_links.hpp"
#include "stagers/directory/seed.hpp"
#include "txn/transaction.hpp"

namespace canny::directory {

// `direct` may be null. Whether or not this throws, or the checkpoint then fails, a later survey finds all
// that the workspace lacks.
void feed_checkpoint(Transaction& transaction, Seed& seed, DirectLinks* direct);

}  // namespace canny::directory
