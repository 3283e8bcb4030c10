// The commit lock: a symlink in the target that names a transaction. It is never broken, only released by
// finishing or undoing that transaction.
//
// Targets may nest. Each commit takes its own lock and then looks for others, so of two at least one sees the
// other. The inner one then lets go and waits, and the outer one waits holding on.
//
// Each wait goes on while the holder lives, recovers a dead one of the caller's, and otherwise ends in an
// Error with Failure::busy.
#pragma once

#include "txn/publish/plan_progress.hpp"

namespace canny {

// Whether to wait for a lock above the target that this process holds for another transaction.
enum class OwnLocks { wait, ignore };

// On return the lock is synced, and there is none above.
void acquire_lock(OpenTarget& target, std::string_view transaction, OwnLocks own_locks = OwnLocks::wait);
// Waits for the locks in the old directories that a plan touches. Returns whether there were any.
bool wait_for_locks_below(OpenTarget& target, const Plan& plan);
// Does nothing unless the lock names this transaction, whose manifest the caller must own.
void release_lock(OpenTarget& target, std::string_view transaction);

struct OrphanedLock {
  std::string transaction;
  uint32_t uid = 0;
};
// The target's lock, if its holder is not known to be alive and something has deleted the holder's manifest.
std::optional<OrphanedLock> find_orphaned_lock(OpenTarget& target);

// Waits for the commits that are in progress now, here or above.
void wait_for_commits(OpenTarget& target);

struct Ancestor {
  DirectoryRef directory;
  Path path;
};

// The directories above the target on its file system, nearest first.
std::vector<Ancestor> ancestors_of(const OpenTarget& target);

}  // namespace canny
