#include "txn/publish/lock.hpp"

#include <fmt/core.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <functional>
#include <memory>
#include <sstream>
#include <thread>
#include <utility>

#include "txn/api/owner.hpp"
#include "txn/api/report.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/attributes.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/mutex.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/state.hpp"
#include "txn/publish/recovery.hpp"
#include "txn/publish/stored_branches.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

const std::string lock_entry(lock_name);

// This is what a lock's symlink says about the transaction that holds the lock.
struct LockHolder {
  std::string text;
  std::string transaction;
  uint32_t uid = 0;
  std::optional<Owner> owner;  // This is empty if the text is not one that canny writes.
};

// Returns nothing if the directory has no lock that this user can read.
std::optional<LockHolder> read_lock(const OpenTarget& target, const Directory& directory) {
  std::optional<std::string> text;
  retry_transient(target.options(), [&] {
    try {
      text = directory.read_link(lock_entry);
    } catch (const IoError& error) {
      if (error.code() != EACCES && error.code() != EINVAL) throw;
    }
  });
  if (!text) return std::nullopt;
  LockHolder holder{*text};
  std::string token;
  std::istringstream(*text) >> holder.transaction >> holder.uid >> token;
  holder.owner = Owner::parse(token);
  if (!transaction_id_of(manifest_directory_name(holder.transaction))) holder.owner.reset();
  return holder;
}

// Does the same as read_lock(), but bypasses the client's cache and ignores a lock that cannot be trusted.
// Any user can create a lock in a sticky, world-writable directory such as /tmp, and that must not stop all
// commits below it. A lock there counts only if it belongs to this user or to the directory's owner.
std::optional<LockHolder> read_trusted_lock(const OpenTarget& target, const Directory& directory) {
  std::optional<Attributes> attributes;
  // On NFS, this stat also makes the client forget a cached failure of an earlier lookup. It uses the empty
  // name because "." would need search permission.
  retry_transient(target.options(),
                  [&] { ignore_missing([&] { attributes = directory.at("").find(Freshness::fresh); }); });
  if (!attributes) return std::nullopt;
  std::optional<LockHolder> holder = read_lock(target, directory);
  if (!holder || (attributes->mode & (S_ISVTX | S_IWOTH)) != (S_ISVTX | S_IWOTH)) return holder;
  std::optional<Attributes> lock;
  retry_transient(target.options(), [&] { lock = directory.at(lock_entry).find(); });
  return lock && (lock->uid == ::geteuid() || lock->uid == attributes->uid) ? holder : std::nullopt;
}

std::string user_name(uint32_t uid) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  ::getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? escape(found->pw_name) : fmt::format("user {}", uid);
}

// A LockWaiter waits for the lock in one directory. It recovers a dead holder if it can, and otherwise
// decides when to stop waiting.
class LockWaiter {
 public:
  LockWaiter(OpenTarget& target, DirectoryWithPath location)
      : target_(target), location_(std::move(location)) {}

  // Returns when the caller should read the lock again. Throws an Error if there is no point in waiting
  // longer.
  void wait_once(const LockHolder& holder) {
    if (target_.options().cancelled()) throw Cancelled();
    if (text_ != holder.text) {
      text_ = holder.text;
      held_since_ = Clock::now();
      next_check_ = held_since_;
      dead_since_.reset();
      refused_since_.reset();
      has_logged_wait_ = false;
    }
    if (Clock::now() >= next_check_ && check_holder(holder)) return;
    backoff_.sleep();
  }

 private:
  // Finds out whether the holder is alive. Returns true if the holder was dead and has been recovered. Slurm
  // is asked only after a long wait.
  bool check_holder(const LockHolder& holder) {
    const bool is_long =
        since(held_since_) >= std::min<Duration>(max_cache_lifetime, target_.options().lock_timeout);
    next_check_ = Clock::now() +
                  (is_long ? tuning::lock_holder_slurm_check_interval : tuning::lock_holder_check_interval);
    TargetOptions options = target_.options();
    options.path = location_.path;
    if (!is_long) options.liveness_check = nullptr;
    OpenTarget holder_target(options, *location_.directory);

    const auto manifest = holder.owner && holder.uid == ::geteuid()
                              ? Manifest::find(holder_target, holder.transaction)
                              : nullptr;
    Liveness liveness = Liveness::dead;
    if (manifest) {
      liveness = manifest->liveness();
    } else if (holder.owner) {
      liveness = liveness_of(*holder.owner, options.liveness_check);
    }
    if (manifest && liveness == Liveness::dead) {
      if (recover(holder_target, holder.transaction)) return true;
      // Usually another process has just taken over, and the next check finds it. But the owner of another
      // branch may stay unknown for ever.
      if (refused_since_ && since(*refused_since_) >= options.lock_timeout)
        throw_busy(holder, "is not known to be alive");
      refused_since_ = refused_since_.value_or(Clock::now());
      return false;
    }
    refused_since_.reset();
    if (liveness == Liveness::dead && is_abandoned(holder)) throw_busy(holder, "died while committing");
    if (!is_long) return false;
    if (liveness == Liveness::unknown && since(held_since_) >= options.lock_timeout)
      throw_busy(holder, "is not known to be alive");
    if (!has_logged_wait_) {
      has_logged_wait_ = true;
      log::notice("waiting for transaction {} to commit", holder.transaction);
    }
    return false;
  }

  // A holder that has finished normally is dead too, and on a busy node it may finish between any two of
  // these calls. So the lock counts as abandoned only if it is still there after all caches from before the
  // holder's end have expired.
  bool is_abandoned(const LockHolder& holder) {
    dead_since_ = dead_since_.value_or(Clock::now());
    return since(*dead_since_) >= std::min<Duration>(max_cache_lifetime, target_.options().lock_timeout) &&
           read_lock(target_, *location_.directory).value_or(LockHolder{}).text == holder.text;
  }

  // Finishes or undoes the dead holder's commit. Returns false if another process may own a branch of it.
  static bool recover(OpenTarget& holder_target, const std::string& id) {
    ManifestReading reading = read_manifest(holder_target, id, WithOutputs::no);
    // A branch that is `ready` has changed nothing, so its lock can go whatever has become of the others.
    const bool is_ready = reading.manifest && reading.manifest->state() == ManifestState::ready;
    StoredBranches holder(holder_target, std::move(reading),
                          is_ready ? FollowTargets::no : FollowTargets::yes);
    if (holder.size() == 0) return false;
    // The caller may be about to remove or replace the copies, in the belief that the sources remain.
    holder.leave_out_move_sources();
    if (const std::optional<Error> obstacle = holder.recovery_obstacle()) throw Error(*obstacle);
    try {
      holder.take_over(Takeover::if_proven_dead, std::nullopt);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::busy) throw;
      return false;
    }
    const bool was_half_published = is_half_published(holder.state());
    TransactionStatus status = TransactionStatus::held;
    try {
      status = recover_dead_transaction(holder);
    } catch (const DataLoss& loss) {
      if (holder.state() != ManifestState::ready) throw;
      log::warning("in transaction {}: {}", id, loss.what());
    }
    if (was_half_published && !holder.is_undo_incomplete()) {
      log::notice("{} transaction {}, which died while committing",
                  status == TransactionStatus::committed ? "finished" : "undid", id);
    }
    return true;
  }

  [[noreturn]] void throw_busy(const LockHolder& holder, std::string_view why) const {
    const std::string where = escape(location_.path.native());
    if (!holder.owner)
      throw Error(ErrorKind::busy, fmt::format("{} has a {} that canny did not make", where, lock_name),
                  "remove it");
    throw Error(ErrorKind::busy,
                fmt::format("{} is locked by transaction {} of {} on {}, which {}", where, holder.transaction,
                            user_name(holder.uid), holder.owner->host, why),
                fmt::format("its owner can end it with: canny recover {}", where));
  }

  OpenTarget& target_;
  const DirectoryWithPath location_;
  Backoff backoff_{tuning::lock_poll_first_delay, tuning::lock_poll_max_delay};
  // This is the lock's text at the last call. The string is empty if the lock disappeared before it was read.
  std::optional<std::string> text_;
  Clock::time_point held_since_;
  Clock::time_point next_check_;
  std::optional<Clock::time_point> dead_since_;
  std::optional<Clock::time_point> refused_since_;
  bool has_logged_wait_ = false;
};

using FoundLocks = std::vector<std::pair<DirectoryWithPath, LockHolder>>;

// Reads the locks in `count` directories in parallel, and returns those that exist.
FoundLocks find_locks(OpenTarget& target, size_t count,
                      const std::function<DirectoryWithPath(size_t)>& location_at) {
  Mutex mutex;
  FoundLocks locked;
  target.pool().for_each(count, [&](size_t i) {
    DirectoryWithPath location = location_at(i);
    std::optional<LockHolder> holder =
        location.directory ? read_trusted_lock(target, *location.directory) : std::nullopt;
    const MutexLock lock(mutex);
    if (holder) locked.emplace_back(std::move(location), std::move(*holder));
  });
  return locked;
}

// This waits only for the holders that were found. If it also waited for later holders, a busy directory
// could block the caller for ever.
void wait_for_release(OpenTarget& target, const FoundLocks& locked) {
  for (const auto& [location, holder] : locked) {
    LockWaiter waiter(target, location);
    std::optional<LockHolder> current = holder;
    while (current && current->text == holder.text) {
      waiter.wait_once(holder);
      current = read_trusted_lock(target, *location.directory);
    }
  }
}

bool try_to_lock(OpenTarget& target, const std::string& text) {
  try {
    retry_transient(target.options(), [&] { target.root().make_symlink(lock_entry, text); });
    return true;
  } catch (const IoError& error) {
    if (error.code() != EEXIST && error.code() != EINVAL) throw;
    return false;
  }
}

std::string lock_text(const OpenTarget& target, std::string_view transaction) {
  return fmt::format("{} {} {}", transaction, ::geteuid(), target.this_process().token());
}

// Another branch of the transaction may lie above or below, and a wait for its lock would never end.
FoundLocks without_own(FoundLocks locked, std::string_view transaction) {
  std::erase_if(locked, [&](const auto& found) { return found.second.transaction == transaction; });
  return locked;
}

FoundLocks locks_above(OpenTarget& target, std::string_view transaction) {
  const std::vector<DirectoryWithPath> above = ancestors_of(target);
  return without_own(find_locks(target, above.size(), [&](size_t i) { return above[i]; }), transaction);
}

FoundLocks locks_below(OpenTarget& target, std::string_view transaction, const Plan& plan) {
  std::vector<EntryIndex> directories;
  for (EntryIndex index = 1; index < plan.entries.size(); ++index) {
    const PlanEntry& entry = plan.entries[index];
    if (entry.is_directory() && !entry.from.name.empty() && entry.action != PlanAction::staged)
      directories.push_back(index);
  }
  PlanProgress progress(target, plan);
  FoundLocks locked = find_locks(target, directories.size(), [&](size_t i) {
    DirectoryWithPath location;
    retry_transient(target.options(),
                    [&] { ignore_missing([&] { location.directory = progress.find(directories[i]); }); });
    location.path = target.options().path / plan.path_of(plan.entries[directories[i]].from);
    return location;
  });
  return without_own(std::move(locked), transaction);
}

}  // namespace

std::vector<DirectoryWithPath> ancestors_of(const OpenTarget& target) {
  std::vector<DirectoryWithPath> ancestors;
  retry_transient(target.options(), [&] {
    ancestors.clear();
    const uint64_t device = target.root().at("").stat(Freshness::cached_only).device;
    for (DirectoryWithPath at{target.root_ref(), target.options().path}; at.path.has_relative_path();
         ancestors.push_back(at)) {
      try {
        at = {std::make_shared<const Directory>(at.directory->open_directory("..")), at.path.parent_path()};
        if (at.directory->metadata().stat(Freshness::cached_only).device != device) return;
      } catch (const IoError& error) {
        if (is_transient(error) && !is_gone(error)) throw;
        return;
      }
    }
  });
  return ancestors;
}

void acquire_lock(OpenTarget& target, std::string_view transaction, OwnLockPolicy own_locks) {
  const std::string text = lock_text(target, transaction);
  for (;;) {
    LockWaiter waiter(target, {target.root_ref(), target.options().path});
    while (!try_to_lock(target, text)) {
      const LockHolder holder = read_lock(target, target.root()).value_or(LockHolder{});
      if (holder.transaction == transaction) break;  // An earlier owner of this transaction took it.
      waiter.wait_once(holder);
    }
    FoundLocks locked = locks_above(target, transaction);
    // A commit that recovers a dead one below its target already holds the lock above.
    if (own_locks == OwnLockPolicy::ignore)
      std::erase_if(locked, [&](const auto& found) { return found.second.owner == target.this_process(); });
    if (locked.empty()) break;
    release_lock(target, transaction);
    wait_for_release(target, locked);
  }
  retry_transient(target.options(), [&] { target.root().sync(); });
}

void wait_for_locks_below(OpenTarget& target, std::string_view transaction, const Plan& plan) {
  wait_for_release(target, locks_below(target, transaction, plan));
}

bool has_locks_below(OpenTarget& target, std::string_view transaction, const Plan& plan) {
  return !locks_below(target, transaction, plan).empty();
}

bool try_to_lock_for_plan(OpenTarget& target, std::string_view transaction, const Plan& plan) {
  if (!try_to_lock(target, lock_text(target, transaction)) &&
      read_lock(target, target.root()).value_or(LockHolder{}).transaction != transaction)
    return false;
  if (!locks_above(target, transaction).empty() || has_locks_below(target, transaction, plan)) return false;
  retry_transient(target.options(), [&] { target.root().sync(); });
  return true;
}

void release_lock(OpenTarget& target, std::string_view transaction) {
  // Each try reads the lock again before the unlink. An unlink that reported a failure may have taken effect,
  // and the name may then be another transaction's lock.
  retry_transient(target.options(), [&] {
    if (read_lock(target, target.root()).value_or(LockHolder{}).transaction == transaction)
      target.root().unlink(lock_entry);
  });
  retry_transient(target.options(), [&] { target.root().sync(); });
}

std::optional<OrphanedLock> find_orphaned_lock(OpenTarget& target) {
  const std::optional<LockHolder> holder = read_lock(target, target.root());
  if (!holder || !holder->owner || holder->uid != ::geteuid()) return std::nullopt;
  if (Manifest::find(target, holder->transaction) || liveness_of(*holder->owner, nullptr) == Liveness::alive)
    return std::nullopt;
  // A holder that has just finished has deleted both its manifest and its lock, but this client may still
  // have the lock in its cache.
  std::this_thread::sleep_for(target.root().cache_lifetime());
  if (read_trusted_lock(target, target.root()).value_or(LockHolder{}).text != holder->text)
    return std::nullopt;
  return OrphanedLock{holder->transaction, holder->uid};
}

void wait_for_commits(OpenTarget& target) {
  std::vector<DirectoryWithPath> locations = ancestors_of(target);
  locations.push_back({target.root_ref(), target.options().path});
  wait_for_release(target, find_locks(target, locations.size(), [&](size_t i) { return locations[i]; }));
}

}  // namespace canny
