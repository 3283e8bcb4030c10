#include "txn/commit/lock.hpp"

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <sstream>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/commit/commit.hpp"
#include "txn/work/retry.hpp"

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

std::optional<Holder> holder_in(const Site& site, const Directory& directory) {
  std::optional<std::string> text;
  persist(site.target(), [&] {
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
std::optional<Holder> holder_around(const Site& site, const Directory& directory) {
  std::optional<Attributes> attributes;
  // On NFS this also makes the client forget an earlier miss. The name "." would need leave to search.
  persist(site.target(), [&] { unless_gone([&] { attributes = directory.at("").find(Freshness::fresh); }); });
  if (!attributes) return std::nullopt;
  std::optional<Holder> holder = holder_in(site, directory);
  if (!holder || (attributes->mode & (S_ISVTX | S_IWOTH)) != (S_ISVTX | S_IWOTH)) return holder;
  std::optional<Attributes> lock;
  persist(site.target(), [&] { lock = directory.at(lock_entry).find(); });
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
  Wait(Site& site, Ancestor place) : site_(site), place_(std::move(place)) {}

  // Returns when it is worth looking again.
  void for_a_while(const Holder& holder) {
    if (site_.target().cancelled()) throw Cancelled();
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
        since(held_since_) >= std::min<Duration>(longest_caching, site_.target().lock_patience);
    next_inquiry_ = Clock::now() + (is_long ? 5s : 1s);
    Target target = site_.target();
    target.path = place_.path;
    if (!is_long) target.oracle = nullptr;
    Site there(target, *place_.directory);

    const auto manifest =
        holder.owner && holder.uid == ::geteuid() ? Manifest::find(there, holder.transaction) : nullptr;
    const Liveness liveness = manifest       ? manifest->liveness()
                              : holder.owner ? liveness_of(*holder.owner, target.oracle)
                                             : Liveness::dead;
    if (manifest && liveness == Liveness::dead) return recover(there, *manifest);
    if (liveness == Liveness::dead && is_abandoned(holder)) refuse(holder, "died while committing");
    if (!is_long) return false;
    if (liveness == Liveness::unknown && since(held_since_) >= target.lock_patience)
      refuse(holder, "is not known to be alive");
    if (!std::exchange(has_told_, true))
      log::notice("waiting for transaction {} to commit", holder.transaction);
    return false;
  }

  // A holder also ends by finishing, and on a loaded node it may do so between any two of these looks. So the
  // lock must still be there once no cache can remember it from before the holder's end.
  bool is_abandoned(const Holder& holder) {
    dead_since_ = dead_since_.value_or(Clock::now());
    return since(*dead_since_) >= std::min<Duration>(longest_caching, site_.target().lock_patience) &&
           holder_in(site_, *place_.directory).value_or(Holder{}).text == holder.text;
  }

  static bool recover(Site& there, Manifest& manifest) {
    try {
      manifest.take_over(Takeover::on_proof);
    } catch (const Error& error) {
      if (error.failure() != Failure::busy) throw;
      return false;
    }
    const std::string id = manifest.id();
    const bool was_half_published = is_half_published(manifest.state());
    Standing standing = Standing::held;
    try {
      standing = settle(there, manifest);
    } catch (const DataLoss& loss) {
      if (manifest.state() != State::ready) throw;
      log::warning("in transaction {}: {}", id, loss.what());
    }
    if (was_half_published && !manifest.is_undo_incomplete()) {
      log::notice("{} transaction {}, which died while committing",
                  standing == Standing::committed ? "finished" : "undid", id);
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

  Site& site_;
  const Ancestor place_;
  Backoff backoff_{2ms, 400ms};
  std::optional<std::string> text_;  // empty if the lock had gone before it could be read
  Clock::time_point held_since_;
  Clock::time_point next_inquiry_;
  std::optional<Clock::time_point> dead_since_;
  bool has_told_ = false;
};

using Locked = std::vector<std::pair<Ancestor, Holder>>;

Locked find_locked(Site& site, size_t count, const std::function<Ancestor(size_t)>& place_at) {
  std::mutex mutex;
  Locked locked;
  site.pool().for_each(count, [&](size_t i) {
    Ancestor place = place_at(i);
    std::optional<Holder> holder = place.directory ? holder_around(site, *place.directory) : std::nullopt;
    const std::lock_guard lock(mutex);
    if (holder) locked.emplace_back(std::move(place), std::move(*holder));
  });
  return locked;
}

// Only for the holders that were found, or a busy directory would keep the caller out for ever.
void wait_out(Site& site, const Locked& locked) {
  for (const auto& [place, holder] : locked) {
    Wait wait(site, place);
    for (auto now = std::optional(holder); now && now->text == holder.text;
         now = holder_around(site, *place.directory)) {
      wait.for_a_while(holder);
    }
  }
}

bool try_to_lock(Site& site, const std::string& text) {
  try {
    persist(site.target(), [&] { site.root().make_symlink(lock_entry, text); });
    return true;
  } catch (const IoError& error) {
    if (error.code() != EEXIST && error.code() != EINVAL) throw;
    return false;
  }
}

}  // namespace

std::vector<Ancestor> ancestors_of(const Site& site) {
  std::vector<Ancestor> ancestors;
  persist(site.target(), [&] {
    ancestors.clear();
    const uint64_t device = site.root().inode().stat().device;
    for (Ancestor at{site.shared_root(), site.target().path}; at.path.has_relative_path();
         ancestors.push_back(at)) {
      try {
        at = {std::make_shared<const Directory>(at.directory->open_directory("..")), at.path.parent_path()};
        if (at.directory->inode().stat().device != device) return;
      } catch (const IoError& error) {
        if (is_transient(error) && !is_gone(error)) throw;
        return;
      }
    }
  });
  return ancestors;
}

void acquire_lock(Site& site, std::string_view transaction, OwnLocks own_locks) {
  const std::string text = fmt::format("{} {} {}", transaction, ::geteuid(), site.me().token());
  const std::vector<Ancestor> above = ancestors_of(site);
  for (;;) {
    for (Wait wait(site, {site.shared_root(), site.target().path}); !try_to_lock(site, text);) {
      const Holder holder = holder_in(site, site.root()).value_or(Holder{});
      if (holder.transaction == transaction) break;  // An earlier owner of this transaction took it.
      wait.for_a_while(holder);
    }
    Locked locked = find_locked(site, above.size(), [&](size_t i) { return above[i]; });
    // A commit that recovers a dead one below its target already holds the lock above.
    if (own_locks == OwnLocks::ignore)
      std::erase_if(locked, [&](const auto& found) { return found.second.owner == site.me(); });
    if (locked.empty()) break;
    release_lock(site, transaction);
    wait_out(site, locked);
  }
  persist(site.target(), [&] { site.root().sync(); });
}

bool wait_for_locks_below(Site& site, const Plan& plan) {
  std::vector<EntryIndex> directories;
  for (EntryIndex index = 1; index < plan.entries.size(); ++index) {
    const Entry& entry = plan.entries[index];
    if (entry.is_directory() && !entry.from.name.empty() && entry.action != Action::staged)
      directories.push_back(index);
  }
  Layout layout(site, plan);
  Locked locked = find_locked(site, directories.size(), [&](size_t i) {
    Ancestor place;
    persist(site.target(), [&] { unless_gone([&] { place.directory = layout.find(directories[i]); }); });
    place.path = site.target().path / plan.path_of(plan.entries[directories[i]].from);
    return place;
  });
  wait_out(site, locked);
  return !locked.empty();
}

void release_lock(Site& site, std::string_view transaction) {
  // The unlink is tried only just after a look, since the name may be somebody else's once it has happened.
  persist(site.target(), [&] {
    if (holder_in(site, site.root()).value_or(Holder{}).transaction == transaction)
      site.root().unlink(lock_entry);
  });
  persist(site.target(), [&] { site.root().sync(); });
}

std::optional<OrphanedLock> find_orphaned_lock(Site& site) {
  const std::optional<Holder> holder = holder_in(site, site.root());
  if (!holder || !holder->owner || holder->uid != ::geteuid()) return std::nullopt;
  if (Manifest::find(site, holder->transaction) || liveness_of(*holder->owner, nullptr) == Liveness::alive)
    return std::nullopt;
  // A holder that has just finished has deleted both, and a cache may remember the lock.
  std::this_thread::sleep_for(site.root().cache_lifetime());
  if (holder_around(site, site.root()).value_or(Holder{}).text != holder->text) return std::nullopt;
  return OrphanedLock{holder->transaction, holder->uid};
}

void wait_for_commits(Site& site) {
  std::vector<Ancestor> places = ancestors_of(site);
  places.push_back({site.shared_root(), site.target().path});
  wait_out(site, find_locked(site, places.size(), [&](size_t i) { return places[i]; }));
}

}  // namespace canny
