// The commit lock, which is a symlink in the target that names a transaction. canny never breaks a lock. It
// releases one only by finishing or undoing that transaction.
//
// One target may be inside another. Each commit takes its own lock, and then searches for locks above and
// below. So of two such commits, at least one sees the other. The inner commit then releases its lock and
// waits, and the outer commit waits while it keeps its lock.
//
// Each function that waits does so for as long as the holder is alive. If the holder is dead and belongs to
// the calling user, the function recovers the holder's transaction. If it cannot do that, or if the holder's
// liveness stays unknown until the lock timeout, it throws an Error with ErrorKind::busy.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/plan.hpp"
#include "txn/publish/plan_progress.hpp"
#include "txn/storage/directory_cache.hpp"

namespace canny {

// This says whether to wait for a lock above the target that this process holds for another transaction.
enum class OwnLockPolicy { wait, ignore };

// Takes the target's lock. On return, the lock is synced, and no directory above the target was locked when
// this one was taken.
void acquire_lock(OpenTarget& target, std::string_view transaction,
                  OwnLockPolicy own_locks = OwnLockPolicy::wait);
// Waits for the locks in the old directories that a plan touches.
void wait_for_locks_below(OpenTarget& target, std::string_view transaction, const Plan& plan);
// Returns true if that function would have to wait.
bool has_locks_below(OpenTarget& target, std::string_view transaction, const Plan& plan);
// Does the work of acquire_lock() and wait_for_locks_below() if neither has to wait. Otherwise it returns
// false, and the caller must release the lock.
bool try_to_lock_for_plan(OpenTarget& target, std::string_view transaction, const Plan& plan);
// Deletes the lock if it names this transaction, and syncs the target. The caller must own the transaction's
// manifest.
void release_lock(OpenTarget& target, std::string_view transaction);

struct OrphanedLock {
  std::string transaction;
  uint32_t uid = 0;
};
// Returns the target's lock if it belongs to the calling user, its holder is not known to be alive, and
// something has deleted the holder's manifest.
std::optional<OrphanedLock> find_orphaned_lock(OpenTarget& target);

// Waits for the commits that are in progress now, in the target or in a directory above it.
void wait_for_commits(OpenTarget& target);

struct DirectoryWithPath {
  DirectoryRef directory;
  Path path;
};

// Returns the directories above the target that are on the same file system, with the nearest one first.
std::vector<DirectoryWithPath> ancestors_of(const OpenTarget& target);

}  // namespace canny
