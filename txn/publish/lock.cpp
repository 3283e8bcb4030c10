#include "txn/publish/lock.hpp"

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <sstream>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/commit.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

const std::string lock_entry(lock_name);

struct Holder {
  std::string text;
  std::string transaction;
  uint32_t uid = 0;
  std::optional<Owner> owner;
};

std::optional<Holder> holder_in(const OpenTarget& target, const Directory& directory) {
  std::optional<std::string> text;
  retry_transient(target.options(), [&] {
    try {
      text = directory.read_link(lock_entry);
    } catch (const IoError& error) {
      if (error.code() != EACCES && error.code() != EINVAL) throw;
    }
  });
  if (!text) return std::nullopt;
  Holder holder{*text};
  std::string token;
  std::istringstream(*text) >> holder.transaction >> holder.uid >> token;
  holder.owner = Owner::parse(token);
  if (!transaction_of(manifest_directory_name(holder.transaction))) holder.owner.reset();
  return holder;
}

// Anybody can put a lock in /tmp, and that must not stop all commits below it.
std::optional<Holder> holder_around(const OpenTarget& target, const Directory& directory) {
  std::optional<Attributes> attributes;
  // On NFS this also makes the client forget an earlier miss. The name "." would need leave to search.
  retry_transient(target.options(),
                  [&] { ignore_missing([&] { attributes = directory.at("").find(Freshness::fresh); }); });
  if (!attributes) return std::nullopt;
  std::optional<Holder> holder = holder_in(target, directory);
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

// One wait for the locks in one directory.
class Wait {
 public:
  Wait(OpenTarget& target, Ancestor place) : target_(target), place_(std::move(place)) {}

  // Returns when it is worth looking again.
  void for_a_while(const Holder& holder) {
    if (target_.options().cancelled()) throw Cancelled();
    if (std::exchange(text_, holder.text) != holder.text) {
      held_since_ = Clock::now();
      next_inquiry_ = held_since_;
      dead_since_.reset();
      has_told_ = false;
    }
    if (Clock::now() >= next_inquiry_ && inquire(holder)) return;
    backoff_.sleep();
  }

 private:
  // True if the holder was dead and has been recovered. The scheduler is asked only about a long wait.
  bool inquire(const Holder& holder) {
    const bool is_long =
        since(held_since_) >= std::min<Duration>(max_cache_lifetime, target_.options().lock_timeout);
    next_inquiry_ = Clock::now() + (is_long ? 5s : 1s);
    TargetOptions target = target_.options();
    target.path = place_.path;
    if (!is_long) target.liveness_check = nullptr;
    OpenTarget there(target, *place_.directory);

    const auto manifest =
        holder.owner && holder.uid == ::geteuid() ? Manifest::find(there, holder.transaction) : nullptr;
    const Liveness liveness = manifest       ? manifest->liveness()
                              : holder.owner ? liveness_of(*holder.owner, target.liveness_check)
                                             : Liveness::dead;
    if (manifest && liveness == Liveness::dead) return recover(there, *manifest);
    if (liveness == Liveness::dead && is_abandoned(holder)) refuse(holder, "died while committing");
    if (!is_long) return false;
    if (liveness == Liveness::unknown && since(held_since_) >= target.lock_timeout)
      refuse(holder, "is not known to be alive");
    if (!std::exchange(has_told_, true))
      log::notice("waiting for transaction {} to commit", holder.transaction);
    return false;
  }

  // A holder also ends by finishing, and on a loaded node it may do so between any two of these looks. So the
  // lock must still be there once no cache can remember it from before the holder's end.
  bool is_abandoned(const Holder& holder) {
    dead_since_ = dead_since_.value_or(Clock::now());
    return since(*dead_since_) >= std::min<Duration>(max_cache_lifetime, target_.options().lock_timeout) &&
           holder_in(target_, *place_.directory).value_or(Holder{}).text == holder.text;
  }

  static bool recover(OpenTarget& there, Manifest& manifest) {
    try {
      manifest.take_over(Takeover::on_proof);
    } catch (const Error& error) {
      if (error.failure() != Failure::busy) throw;
      return false;
    }
    const std::string id = manifest.id();
    const bool was_half_published = is_half_published(manifest.state());
    TransactionStatus status = TransactionStatus::held;
    try {
      status = recover_dead_transaction(there, manifest);
    } catch (const DataLoss& loss) {
      if (manifest.state() != State::ready) throw;
      log::warning("in transaction {}: {}", id, loss.what());
    }
    if (was_half_published && !manifest.is_undo_incomplete()) {
      log::notice("{} transaction {}, which died while committing",
                  status == TransactionStatus::committed ? "finished" : "undid", id);
    }
    return true;
  }

  [[noreturn]] void refuse(const Holder& holder, std::string_view why) const {
    const std::string where = escape(place_.path.native());
    if (!holder.owner)
      throw Error(Failure::busy, fmt::format("{} has a {} that canny did not make", where, lock_name),
                  "remove it");
    throw Error(Failure::busy,
                fmt::format("{} is locked by transaction {} of {} on {}, which {}", where, holder.transaction,
                            user_name(holder.uid), holder.owner->host, why),
                fmt::format("its owner can end it with: canny recover {}", where));
  }

  OpenTarget& target_;
  const Ancestor place_;
  Backoff backoff_{2ms, 400ms};
  std::optional<std::string> text_;  // empty if the lock had gone before it could be read
  Clock::time_point held_since_;
  Clock::time_point next_inquiry_;
  std::optional<Clock::time_point> dead_since_;
  bool has_told_ = false;
};

using Locked = std::vector<std::pair<Ancestor, Holder>>;

Locked find_locked(OpenTarget& target, size_t count, const std::function<Ancestor(size_t)>& place_at) {
  std::mutex mutex;
  Locked locked;
  target.pool().for_each(count, [&](size_t i) {
    Ancestor place = place_at(i);
    std::optional<Holder> holder = place.directory ? holder_around(target, *place.directory) : std::nullopt;
    const std::lock_guard lock(mutex);
    if (holder) locked.emplace_back(std::move(place), std::move(*holder));
  });
  return locked;
}

// Only for the holders that were found, or a busy directory would keep the caller out for ever.
void wait_out(OpenTarget& target, const Locked& locked) {
  for (const auto& [place, holder] : locked) {
    Wait wait(target, place);
    for (auto now = std::optional(holder); now && now->text == holder.text;
         now = holder_around(target, *place.directory)) {
      wait.for_a_while(holder);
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

}  // namespace

std::vector<Ancestor> ancestors_of(const OpenTarget& target) {
  std::vector<Ancestor> ancestors;
  retry_transient(target.options(), [&] {
    ancestors.clear();
    const uint64_t device = target.root().metadata().stat().device;
    for (Ancestor at{target.shared_root(), target.options().path}; at.path.has_relative_path();
         ancestors.push_back(at)) {
      try {
        at = {std::make_shared<const Directory>(at.directory->open_directory("..")), at.path.parent_path()};
        if (at.directory->metadata().stat().device != device) return;
      } catch (const IoError& error) {
        if (is_transient(error) && !is_gone(error)) throw;
        return;
      }
    }
  });
  return ancestors;
}

void acquire_lock(OpenTarget& target, std::string_view transaction, OwnLocks own_locks) {
  const std::string text = fmt::format("{} {} {}", transaction, ::geteuid(), target.this_process().token());
  const std::vector<Ancestor> above = ancestors_of(target);
  for (;;) {
    for (Wait wait(target, {target.shared_root(), target.options().path}); !try_to_lock(target, text);) {
      const Holder holder = holder_in(target, target.root()).value_or(Holder{});
      if (holder.transaction == transaction) break;  // An earlier owner of this transaction took it.
      wait.for_a_while(holder);
    }
    Locked locked = find_locked(target, above.size(), [&](size_t i) { return above[i]; });
    // A commit that recovers a dead one below its target already holds the lock above.
    if (own_locks == OwnLocks::ignore)
      std::erase_if(locked, [&](const auto& found) { return found.second.owner == target.this_process(); });
    if (locked.empty()) break;
    release_lock(target, transaction);
    wait_out(target, locked);
  }
  retry_transient(target.options(), [&] { target.root().sync(); });
}

bool wait_for_locks_below(OpenTarget& target, const Plan& plan) {
  std::vector<EntryIndex> directories;
  for (EntryIndex index = 1; index < plan.entries.size(); ++index) {
    const Entry& entry = plan.entries[index];
    if (entry.is_directory() && !entry.from.name.empty() && entry.action != Action::staged)
      directories.push_back(index);
  }
  PlanProgress progress(target, plan);
  Locked locked = find_locked(target, directories.size(), [&](size_t i) {
    Ancestor place;
    retry_transient(target.options(),
                    [&] { ignore_missing([&] { place.directory = progress.find(directories[i]); }); });
    place.path = target.options().path / plan.path_of(plan.entries[directories[i]].from);
    return place;
  });
  wait_out(target, locked);
  return !locked.empty();
}

void release_lock(OpenTarget& target, std::string_view transaction) {
  // The unlink is tried only just after a look, since the name may be somebody else's once it has happened.
  retry_transient(target.options(), [&] {
    if (holder_in(target, target.root()).value_or(Holder{}).transaction == transaction)
      target.root().unlink(lock_entry);
  });
  retry_transient(target.options(), [&] { target.root().sync(); });
}

std::optional<OrphanedLock> find_orphaned_lock(OpenTarget& target) {
  const std::optional<Holder> holder = holder_in(target, target.root());
  if (!holder || !holder->owner || holder->uid != ::geteuid()) return std::nullopt;
  if (Manifest::find(target, holder->transaction) || liveness_of(*holder->owner, nullptr) == Liveness::alive)
    return std::nullopt;
  // A holder that has just finished has deleted both, and a cache may remember the lock.
  std::this_thread::sleep_for(target.root().cache_lifetime());
  if (holder_around(target, target.root()).value_or(Holder{}).text != holder->text) return std::nullopt;
  return OrphanedLock{holder->transaction, holder->uid};
}

void wait_for_commits(OpenTarget& target) {
  std::vector<Ancestor> places = ancestors_of(target);
  places.push_back({target.shared_root(), target.options().path});
  wait_out(target, find_locked(target, places.size(), [&](size_t i) { return places[i]; }));
}

}  // namespace canny
