#include "txn/publish/check.hpp"

#include <unistd.h>

#include <algorithm>

#include "txn/base/names.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/compare.hpp"
#include "txn/publish/foreign_slots.hpp"
#include "txn/publish/plan_edits.hpp"
#include "txn/publish/target_stat_cache.hpp"
#include "txn/publish/undo_plan.hpp"

namespace canny {
namespace {

bool goes(const Entry& entry) { return entry.departs() || entry.action == Action::covered; }

bool is_emptied(const Entry& entry) {
  return entry.is_directory() && !entry.unseen &&
         (entry.action == Action::remove || entry.action == Action::covered);
}

// True if somebody else has given another value to an attribute that the plan sets.
bool has_rival_attributes(const EntryDetails& details, const Attributes& now) {
  const auto is_rival = [](std::optional<uint32_t> ours, uint32_t seen, uint32_t theirs) {
    return ours && theirs != seen && theirs != *ours;
  };
  return is_rival(details.set.permissions, details.seen->permissions(), now.permissions()) ||
         is_rival(details.set.uid, details.seen->uid, now.uid) ||
         is_rival(details.set.gid, details.seen->gid, now.gid);
}

// An edit of part of a file makes sense only on the bytes that the job saw.
bool stands_alone(const Patch& patch) {
  return patch.is_append || patch.size == 0 ||
         (patch.written.size() == 1 && patch.written[0].length == patch.size);
}

// Each round looks at every entry and amends the plan where it can; amendments may raise new questions.
class Checker {
 public:
  Checker(OpenTarget& target, const Manifest& manifest, Plan plan, OnConflict policy)
      : target_(target), manifest_(manifest), plan_(std::move(plan)), policy_(policy) {}

  CheckedPlan run() {
    do {
      if (target_.options().cancelled()) throw Cancelled();
      problems_.clear();
      is_amended_ = false;
      gather();
      const size_t count = plan_.entries.size();
      for (EntryIndex index = 0; index < count; ++index)
        retry_transient(target_.options(), [&] { judge_departure(index); });
      if (is_amended_) continue;
      for (EntryIndex index = 0; index < count; ++index)
        retry_transient(target_.options(), [&] { judge_arrival(index); });
      merge_directories(plan_, transaction_, std::exchange(merges_, {}));
      if (!is_amended_ && problems_.empty()) judge_strangers();
    } while (is_amended_);

    std::ranges::sort(problems_, {}, &Problem::path);
    if (!problems_.empty()) throw Conflict(std::move(problems_));
    // A replaced file is two entries, and both may have given way.
    std::ranges::stable_sort(skipped_, {}, &Problem::path);
    const auto is_same = [](const Problem& a, const Problem& b) { return a.path == b.path; };
    skipped_.erase(std::unique(skipped_.begin(), skipped_.end(), is_same), skipped_.end());
    plan_undo(target_, plan_, progress_, stat_cache_);
    return {std::move(plan_), std::move(skipped_)};
  }

 private:
  void gather() {
    departures_.clear();
    arrivals_.clear();
    for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
      const Entry& entry = plan_.entries[index];
      if (goes(entry)) departures_[entry.from] = index;
      if (entry.arrives()) arrivals_[entry.to] = index;
      if (is_old_and_touched(index)) stat_cache_.ask(entry.from, TargetStatCache::Need::attributes);
      if (entry.action == Action::add) stat_cache_.ask(entry.slot, TargetStatCache::Need::existence);
      if (entry.arrives()) stat_cache_.ask(entry.to, TargetStatCache::Need::attributes);
      if (entry.action == Action::link)
        stat_cache_.ask(plan_.entries[entry.source].start(), TargetStatCache::Need::existence);
      if (entry.patch() != nullptr && !entry.patch()->written.empty())
        stat_cache_.ask(entry.patch()->data, TargetStatCache::Need::existence);
      if (is_emptied(entry)) stat_cache_.ask_for_listing(index);
    }
    stat_cache_.ask_for_directory(0);
    stat_cache_.fetch();
  }

  [[nodiscard]] bool is_old_and_touched(EntryIndex index) const {
    const Entry& entry = plan_.entries[index];
    return index != 0 && (goes(entry) || (entry.action == Action::keep && entry.details));
  }

  // `insist` is what --on-conflict=mine does about it, if anything can be done.
  void conflict(EntryIndex index, std::string reason, const std::function<void()>& insist = {}) {
    const Entry& entry = plan_.entries[index];
    Problem problem{plan_.path_of(entry.from.name.empty() ? entry.to : entry.from), std::move(reason)};
    if (policy_ == OnConflict::fail || (policy_ == OnConflict::mine && !insist))
      return problems_.push_back(std::move(problem));
    if (policy_ == OnConflict::theirs) skipped_.push_back(std::move(problem));
    policy_ == OnConflict::mine ? insist() : give_way(index);
    is_amended_ = true;
  }

  // What an entry was to take the place of stays, with all that is in it.
  void give_way(EntryIndex index) {
    const auto displaced =
        plan_.entries[index].arrives() ? departures_.find(plan_.entries[index].to) : departures_.end();
    drop(index);
    if (displaced == departures_.end() || !plan_.entries[displaced->second].is_deleted()) return;
    spared_.insert(displaced->second);
    drop(displaced->second);
  }

  void drop(EntryIndex index) {
    drop_change(plan_, index);
    is_amended_ = has_dropped_ = true;
  }

  [[nodiscard]] bool is_as_seen(const Entry& entry, const Attributes& now) const {
    if (now.type() != entry.type) return false;
    if (!entry.details || !entry.details->seen) return true;
    const Attributes& seen = *entry.details->seen;
    // The file was changed before the job began, and the job was shown an old entry of the client's cache.
    if (entry.details->seen_is_cached && now.inode_number == seen.inode_number &&
        now.changed < manifest_.header().started)
      return true;
    if (has_rival_attributes(*entry.details, now)) return false;
    if (entry.is_directory()) return !goes(entry) || now.inode_number == seen.inode_number;
    if (now.inode_number != seen.inode_number) return false;
    if (!goes(entry) && entry.patch() == nullptr) return now.size == seen.size;
    if (!goes(entry) && entry.patch()->is_append) return now.size >= seen.size;

    const UndoHistory& history = manifest_.undo_history();
    const FileTimes expected = history.expected_times(seen);
    const bool knows_change_time = history.is_complete() && now.links == 1 && seen.links == 1;
    return now.size == seen.size && now.mode == seen.mode && now.uid == seen.uid && now.gid == seen.gid &&
           now.modified == expected.modified && (!knows_change_time || now.changed == expected.changed);
  }

  // Undoing a patch cannot put back the time of somebody else's file. If that undo was not recorded, only the
  // user can say whether the difference is canny's own.
  [[nodiscard]] bool may_differ_by_own_undo(const Entry& entry, const Attributes& now) const {
    if (manifest_.undo_history().is_complete() || !entry.details->seen) return false;
    return now.uid != ::geteuid() && now.inode_number == entry.details->seen->inode_number &&
           now.size == entry.details->seen->size;
  }

  void judge_departure(EntryIndex index) {
    if (!is_old_and_touched(index)) return;
    const Entry& entry = plan_.entries[index];
    const Action above = plan_.entries[entry.from.directory].action;
    if (entry.action == Action::covered && above != Action::remove && above != Action::covered) {
      is_amended_ = true;
      if (!spared_.contains(entry.from.directory)) return uncover(plan_, transaction_, index);
      spared_.insert(index);
      return drop(index);
    }
    const Attributes* now = stat_cache_.attributes(entry.from);
    if (now == nullptr) return judge_missing(index);
    if (!is_as_seen(entry, *now)) return judge_changed(index, *now);
    if (entry.patch() != nullptr && !entry.patch()->written.empty() &&
        !stat_cache_.exists(entry.patch()->data)) {
      return conflict(index, "has lost its staged copy");
    }
    if (is_emptied(entry)) judge_emptied(index);
  }

  void judge_missing(EntryIndex index) {
    const Entry& entry = plan_.entries[index];
    const bool is_removal = goes(entry) && entry.action != Action::move;
    const auto heir = arrivals_.find(entry.from);
    if (is_removal && (heir == arrivals_.end() || entry.is_directory())) return drop(index);
    const bool has_data = entry.action == Action::move || entry.patch() != nullptr;
    if (is_removal && policy_ == OnConflict::theirs) drop(heir->second);
    conflict(
        index, "was removed by somebody else", has_data ? std::function<void()>() : [&] { drop(index); });
  }

  void judge_changed(EntryIndex index, const Attributes& now) {
    const Entry& entry = plan_.entries[index];
    const auto heir = arrivals_.find(entry.from);
    const bool is_overwritten = entry.action == Action::replace && heir != arrivals_.end();
    if (is_overwritten && plan_.entries[heir->second].action == Action::add &&
        are_identical(progress_, plan_.entries[heir->second].slot, entry.from)) {
      drop(heir->second);
      return drop(index);
    }
    if (!goes(entry) && entry.patch() != nullptr && !entry.patch()->is_append &&
        is_already_applied(progress_, *entry.patch(), entry.from)) {
      const EntryDetails agreed{.set = entry.details->set};
      drop(index);
      if (agreed.set.permissions || !agreed.set.xattrs.empty()) plan_.entries[index].detail() = agreed;
      return;
    }
    const bool is_removal = goes(entry) && entry.action != Action::move;
    const bool can_insist =
        (is_removal || now.type() == entry.type) &&
        (entry.patch() == nullptr || stands_alone(*entry.patch()) || may_differ_by_own_undo(entry, now));
    const auto insist = [&] {
      Entry& mine = plan_.entries[index];
      mine.detail().seen.reset();
      mine.unseen = is_removal;
      mine.type = now.type();
      if (mine.action == Action::replace && mine.is_directory()) uncover(plan_, transaction_, index);
    };
    conflict(index, "was changed by somebody else", can_insist ? insist : std::function<void()>());
  }

  void judge_emptied(EntryIndex index) {
    const std::vector<std::string>* names = stat_cache_.listing(index);
    for (size_t i = 0; names != nullptr && i < names->size(); ++i) {
      const std::string& name = (*names)[i];
      if (is_slot_of(name, transaction_) || departures_.contains({index, name})) continue;
      if (is_hidden(name)) return conflict(index, "holds the output of another transaction");
      return conflict(index, "has entries that somebody else added or changed",
                      [&] { plan_.entries[index].unseen = true; });
    }
  }

  [[nodiscard]] bool is_discarded(EntryIndex directory) const {
    while (has_dropped_ && plan_.entries[directory].action == Action::staged)
      directory = plan_.entries[directory].from.directory;
    return plan_.entries[directory].action == Action::discard;
  }

  void judge_arrival(EntryIndex index) {
    const Entry& entry = plan_.entries[index];
    if (!entry.arrives()) return;
    if (stat_cache_.directory(entry.to.directory) == nullptr || is_discarded(entry.to.directory)) {
      return conflict(index, "has lost its directory");
    }
    if (entry.action == Action::add && !stat_cache_.exists(entry.slot))
      return conflict(index, "has lost its staged copy");
    if (entry.action == Action::link && !is_amended_ &&
        !stat_cache_.exists(plan_.entries[entry.source].start())) {
      return conflict(index, "is a link to a file that somebody else removed");
    }
    const Attributes* occupant = stat_cache_.attributes(entry.to);
    if (occupant == nullptr || departures_.contains(entry.to)) return;
    if (entry.action == Action::add && try_to_merge(index, *occupant)) return;
    conflict(index, "was made by somebody else",
             [&] { clear_way(plan_, transaction_, index, occupant->type()); });
  }

  bool try_to_merge(EntryIndex index, const Attributes& occupant) {
    const Entry& entry = plan_.entries[index];
    const bool is_mine = occupant.uid == ::geteuid();
    // A directory that was made private is not merged into one that cannot be.
    if (entry.is_directory() && !is_mine &&
        (progress_.open(index)->metadata().stat().mode & (S_IRWXG | S_IRWXO)) == 0)
      return false;
    const auto may_write = [&] {
      return is_mine || progress_.open(entry.to.directory)->at(entry.to.name).allows(W_OK);
    };
    if (entry.is_directory() && occupant.is_directory() && may_write()) {
      const DirectoryRef staged = progress_.open(index);
      std::vector<DirectoryItem> items = staged->list();
      for (DirectoryItem& item : items) {
        if (item.type == 0) item.type = staged->at(item.name).stat().type();
      }
      merges_.push_back({index, std::move(items), is_mine});
      // The output must not become more open than it was written to be.
      const uint32_t closed = occupant.mode & ACCESSPERMS & ~staged->metadata().stat().mode;
      const bool sets_mode = entry.details && entry.details->set.permissions;
      if (is_mine && closed != 0 && !sets_mode)
        plan_.entries[index].detail().set.permissions = occupant.permissions() & ~closed;
    } else if (entry.appendable && occupant.is_file() && may_write()) {
      merge_by_appending(plan_, index, progress_.open(entry.slot.directory)->at(entry.slot.name).stat().size);
    } else if (are_identical(progress_, entry.slot, entry.to)) {
      drop_change(plan_, index);
    } else {
      return false;
    }
    return is_amended_ = true;
  }

  void judge_strangers() {
    try {
      plan_.validate(transaction_);
    } catch (const Error&) {
      throw Conflict({Problem{".", "has directories that were moved in ways that do not fit together"}});
    }
    for (const EntryIndex index : find_foreign_slots(target_, transaction_, plan_, progress_)) {
      conflict(index, "holds the output of another transaction");
    }
  }

  OpenTarget& target_;
  const Manifest& manifest_;
  const std::string_view transaction_ = manifest_.id();
  Plan plan_;
  const OnConflict policy_;

  PlanProgress progress_{target_, plan_};
  TargetStatCache stat_cache_{target_, progress_};

  std::map<EntryLocation, EntryIndex> departures_;
  std::map<EntryLocation, EntryIndex> arrivals_;
  std::vector<Merge> merges_;
  std::set<EntryIndex> spared_;
  std::vector<Problem> problems_;
  std::vector<Problem> skipped_;
  bool is_amended_ = false;
  bool has_dropped_ = false;
};

}  // namespace

CheckedPlan check_changes(OpenTarget& target, const Manifest& manifest, const Plan& changes,
                          OnConflict on_conflict) {
  return Checker(target, manifest, changes.clone(), on_conflict).run();
}

}  // namespace canny
