#include "txn/publish/check.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "txn/api/transaction_errors.hpp"
#include "txn/base/attributes.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/compare.hpp"
#include "txn/publish/conflict_copies.hpp"
#include "txn/publish/foreign_slots.hpp"
#include "txn/publish/plan_edits.hpp"
#include "txn/publish/plan_progress.hpp"
#include "txn/publish/target_stat_cache.hpp"
#include "txn/publish/undo_plan.hpp"
#include "txn/storage/directory_cache.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

// Returns true if the commit moves or removes the old entry, either by itself or together with its parent.
bool is_moved_or_removed(const PlanEntry& entry) {
  return entry.leaves_old_name() || entry.action == PlanAction::remove_with_parent;
}

// Returns true for a directory that the job emptied entry by entry, and then removed.
bool is_emptied(const PlanEntry& entry) {
  return entry.is_directory() && !entry.is_recursive &&
         (entry.action == PlanAction::remove || entry.action == PlanAction::remove_with_parent);
}

// Returns true if another process has given a different value to an attribute that the plan sets.
bool has_conflicting_attributes(const EntryDetails& details, const Attributes& now) {
  const auto conflicts = [](std::optional<uint32_t> ours, uint32_t seen, uint32_t theirs) {
    return ours && theirs != seen && theirs != *ours;
  };
  return conflicts(details.new_attributes.permissions, details.expected->permissions(), now.permissions()) ||
         conflicts(details.new_attributes.uid, details.expected->uid, now.uid) ||
         conflicts(details.new_attributes.gid, details.expected->gid, now.gid);
}

// Returns true if the patch also makes sense on a version of the file that the job never saw. An edit of a
// part of the file does not.
bool fits_any_version(const Patch& patch) {
  return patch.is_append || patch.size == 0 ||
         (patch.written.size() == 1 && patch.written[0].length == patch.size);
}

bool has_written_bytes(const PlanEntry& entry) {
  return entry.patch() != nullptr && !entry.patch()->written.empty();
}

std::string describe(const Attributes& entry) {
  return fmt::format("inode {} with mode {:o}, {} bytes, mtime {}.{:09} and ctime {}.{:09}",
                     entry.inode_number, entry.mode, entry.size, entry.modified.seconds,
                     entry.modified.nanoseconds, entry.changed.seconds, entry.changed.nanoseconds);
}

// Returns where the job has left the entry.
EntryLocation wanted_location(const PlanEntry& entry) {
  if (entry.is_conflict_copy()) return {entry.to.directory, entry.details->wanted_name};
  return entry.final_location();
}

// The Checker works in passes. Each pass compares every entry with the target, and edits the plan where that
// resolves a conflict. An edit can cause new conflicts, so the passes repeat until one makes no edit.
class Checker {
 public:
  Checker(OpenTarget& target, const Manifest& manifest, Plan plan, OnConflict policy)
      : target_(target), manifest_(manifest), plan_(std::move(plan)), policy_(policy) {}

  Plan run() {
    do {
      if (target_.options().cancelled()) throw Cancelled();
      problems_.clear();
      remedy_ = ConflictRemedy::any;
      is_edited_ = false;
      index_and_fetch();
      const size_t count = plan_.entries.size();
      for (EntryIndex index = 0; index < count; ++index)
        retry_transient(target_.options(), [&] { check_old_entry(index); });
      if (is_edited_) continue;
      for (EntryIndex index = 0; index < count; ++index)
        retry_transient(target_.options(), [&] { check_new_name(index); });
      merge_directories(plan_, transaction_, merges_);
      merges_.clear();
      if (!is_edited_ && problems_.empty()) check_foreign_slots();
    } while (is_edited_);

    std::ranges::sort(problems_, {}, &Problem::path);
    if (!problems_.empty()) throw Conflict(std::move(problems_), remedy_);
    // A replaced file has two entries in the plan, and both may have been skipped.
    std::ranges::stable_sort(skipped_, {}, &Problem::path);
    const auto is_same = [](const Problem& a, const Problem& b) { return a.path == b.path; };
    skipped_.erase(std::unique(skipped_.begin(), skipped_.end(), is_same), skipped_.end());
    // The job could not see them, and they must not keep it from removing the directory.
    for (const auto& [path, id] : kept_in_removed_)
      log::warning("the removal of {} includes the old versions that {} has kept there", escape(path), id);
    avoid_missing_shards();
    plan_undo(target_, plan_, progress_, stat_cache_);
    plan_.skipped.insert(plan_.skipped.end(), skipped_.begin(), skipped_.end());
    plan_.unpublished.insert(plan_.unpublished.end(), unpublished_.begin(), unpublished_.end());
    return std::move(plan_);
  }

 private:
  // Indexes the plan by name, and fetches all that this pass needs to know about the target.
  void index_and_fetch() {
    by_old_name_.clear();
    by_new_name_.clear();
    for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
      const PlanEntry& entry = plan_.entries[index];
      if (is_moved_or_removed(entry)) by_old_name_[entry.from] = index;
      if (entry.gets_new_name()) by_new_name_[entry.to] = index;
      if (is_old_and_touched(index)) stat_cache_.request(entry.from, TargetStatCache::Need::attributes);
      if (entry.action == PlanAction::add) stat_cache_.request(entry.slot, TargetStatCache::Need::existence);
      if (entry.gets_new_name()) stat_cache_.request(entry.to, TargetStatCache::Need::attributes);
      if (entry.action == PlanAction::link)
        stat_cache_.request(plan_.entries[entry.source].initial_location(), TargetStatCache::Need::existence);
      if (has_written_bytes(entry))
        stat_cache_.request(entry.patch()->data, TargetStatCache::Need::existence);
      if (is_emptied(entry)) stat_cache_.request_listing(index);
      if (entry.action == PlanAction::replace) stat_cache_.request_directory(entry.slot.directory);
    }
    stat_cache_.request_directory(0);
    stat_cache_.fetch();
  }

  [[nodiscard]] bool is_old_and_touched(EntryIndex index) const {
    const PlanEntry& entry = plan_.entries[index];
    return index != 0 && (is_moved_or_removed(entry) || (entry.action == PlanAction::keep && entry.details));
  }

  // Handles a conflict as --on-conflict says. `overwrite` is the edit that resolves it for
  // --on-conflict=mine, and is empty if no such edit is possible.
  void handle_conflict(EntryIndex index, std::string reason, const std::function<void()>& overwrite = {}) {
    Problem problem = problem_with(index, std::move(reason));
    if (policy_ == OnConflict::theirs) {
      skipped_.push_back(std::move(problem));
      skip(index);
    } else if (policy_ == OnConflict::both) {
      keep_both(index, std::move(problem));
    } else if (policy_ == OnConflict::mine && overwrite) {
      overwrite();
    } else {
      refuse(std::move(problem), overwrite ? ConflictRemedy::any : ConflictRemedy::theirs_or_both);
      return;
    }
    is_edited_ = true;
  }

  // Handles a conflict over output that is gone, or that has no directory left to be published in. Only
  // --on-conflict=theirs lets a commit go on without the job's output.
  void handle_loss(EntryIndex index, std::string reason) {
    if (policy_ == OnConflict::theirs) {
      handle_conflict(index, std::move(reason));
    } else {
      refuse(problem_with(index, std::move(reason)), ConflictRemedy::theirs);
    }
  }

  [[nodiscard]] Problem problem_with(EntryIndex index, std::string reason) const {
    const PlanEntry& entry = plan_.entries[index];
    const EntryLocation new_name = entry.is_conflict_copy() ? wanted_location(entry) : entry.to;
    return {plan_.path_of(entry.from.name.empty() ? new_name : entry.from), std::move(reason)};
  }

  void refuse(Problem problem, ConflictRemedy remedy) {
    problems_.push_back(std::move(problem));
    remedy_ = common_remedy(remedy_, remedy);
  }

  // Leaves an old entry as the other process has left it. What the job wrote to that entry, or put in its
  // place, becomes a conflict copy.
  void keep_both(EntryIndex index, Problem problem) {
    const PlanEntry& entry = plan_.entries[index];
    const auto replacement = entry.is_deleted() ? by_new_name_.find(entry.from) : by_new_name_.end();
    if (replacement != by_new_name_.end() && plan_.entries[replacement->second].to == entry.from) {
      kept_.insert(index);
      cancel(index);
      make_conflict_copy(replacement->second);
    } else if (has_written_bytes(entry)) {
      Patch patch = *entry.patch();
      const EntryLocation location = wanted_location(entry);
      skip(index);
      const EntryIndex excerpt = add_excerpt(plan_, transaction_, std::move(patch), location);
      make_conflict_copy(excerpt);
      if (plan_.last_closed_file == index) plan_.last_closed_file = excerpt;
    } else {
      skipped_.push_back(std::move(problem));
      skip(index);
    }
  }

  // Gives the entry a name beside the one that the job wanted. The next pass checks that name on the target,
  // and calls this again if it is taken.
  void make_conflict_copy(EntryIndex index) {
    PlanEntry& entry = plan_.entries[index];
    const std::string wanted = wanted_location(entry).name;
    entry.mutable_details().wanted_name = wanted;
    unsigned attempt = 0;
    do {
      entry.to.name = conflict_name(wanted, transaction_of_interval(transaction_), ++attempt);
    } while (by_new_name_.contains(entry.to) || !conflict_names_.insert(entry.to).second);
    is_edited_ = true;
  }

  // Skips an entry's change. It also skips the removal of the old entry that it would have replaced, and of
  // everything below that old entry.
  void skip(EntryIndex index) {
    unpublished_.insert(plan_.path_of(index) + (plan_.entries[index].gets_new_name() ? "/" : ""));
    const auto displaced = plan_.entries[index].gets_new_name() ? by_old_name_.find(plan_.entries[index].to)
                                                                : by_old_name_.end();
    cancel(index);
    if (displaced == by_old_name_.end() || !plan_.entries[displaced->second].is_deleted()) return;
    kept_.insert(displaced->second);
    cancel(displaced->second);
  }

  void cancel(EntryIndex index) {
    cancel_change(plan_, index);
    is_edited_ = true;
    has_cancelled_ = true;
  }

  // Returns true if the old entry is still as the job saw it, in all respects that matter for its change.
  [[nodiscard]] bool is_as_expected(const PlanEntry& entry, const Attributes& now) const {
    if (now.type() != entry.type) return false;
    if (!entry.details || !entry.details->expected) return true;
    const Attributes& seen = *entry.details->expected;
    // The file last changed before the job began, so any difference comes from a stale entry in the client's
    // cache that the job was shown.
    if (entry.details->expected_may_be_stale && now.inode_number == seen.inode_number &&
        now.changed < manifest_.header().started)
      return true;
    if (has_conflicting_attributes(*entry.details, now)) return false;
    if (entry.is_directory()) return !is_moved_or_removed(entry) || now.inode_number == seen.inode_number;
    if (now.inode_number != seen.inode_number) return false;
    if (!is_moved_or_removed(entry) && entry.patch() == nullptr) return now.size == seen.size;
    if (!is_moved_or_removed(entry) && entry.patch()->is_append) return now.size >= seen.size;

    const UndoHistory& history = manifest_.undo_history();
    const FileTimes expected = history.expected_times(seen);
    // The job may have run in a user namespace that numbers the ids differently. A chown always changes the
    // ctime.
    const bool has_same_ids = (now.uid == seen.uid && now.gid == seen.gid) || now.changed == expected.changed;
    const bool knows_change_time = history.is_complete() && now.links == 1 && seen.links == 1;
    return now.size == seen.size && now.mode == seen.mode && has_same_ids &&
           now.modified == expected.modified && (!knows_change_time || now.changed == expected.changed);
  }

  // The undo of a patch cannot restore the mtime of another user's file. If that undo was not recorded, only
  // the user can decide whether canny itself caused the difference.
  [[nodiscard]] bool may_differ_by_own_undo(const PlanEntry& entry, const Attributes& now) const {
    if (manifest_.undo_history().is_complete() || !entry.details->expected) return false;
    return now.uid != ::geteuid() && now.inode_number == entry.details->expected->inode_number &&
           now.size == entry.details->expected->size;
  }

  void check_old_entry(EntryIndex index) {
    if (!is_old_and_touched(index)) return;
    const PlanEntry& entry = plan_.entries[index];
    const PlanAction parent_action = plan_.entries[entry.from.directory].action;
    if (entry.action == PlanAction::remove_with_parent && parent_action != PlanAction::remove &&
        parent_action != PlanAction::remove_with_parent) {
      // The entry was to be removed with its parent, but an edit of the plan has cancelled that removal.
      is_edited_ = true;
      if (kept_.contains(entry.from.directory)) {
        kept_.insert(index);
        cancel(index);
      } else {
        remove_separately(plan_, transaction_, index);
      }
      return;
    }
    const Attributes* now = stat_cache_.attributes(entry.from);
    if (has_written_bytes(entry) && !stat_cache_.exists(entry.patch()->data)) {
      handle_loss(index, now == nullptr ? "was removed by somebody else" : lost_new_version);
    } else if (now == nullptr) {
      handle_missing(index);
    } else if (!is_as_expected(entry, *now)) {
      handle_changed(index, *now);
    } else if (is_emptied(entry)) {
      check_emptied_directory(index);
    }
  }

  void handle_missing(EntryIndex index) {
    const PlanEntry& entry = plan_.entries[index];
    const bool is_removal = is_moved_or_removed(entry) && entry.action != PlanAction::move;
    const auto replacement = by_new_name_.find(entry.from);
    if (is_removal && (replacement == by_new_name_.end() || entry.is_directory())) {
      cancel(index);  // The other process has done what the job wanted.
      return;
    }
    const bool has_data = entry.action == PlanAction::move || entry.patch() != nullptr;
    if (is_removal && policy_ == OnConflict::theirs) cancel(replacement->second);
    handle_conflict(
        index, "was removed by somebody else", has_data ? std::function<void()>() : [&] { cancel(index); });
  }

  void handle_changed(EntryIndex index, const Attributes& now) {
    const PlanEntry& entry = plan_.entries[index];
    if (entry.details && entry.details->expected) {
      log::debug("{} was {}, and is {}", escape(plan_.path_of(index)), describe(*entry.details->expected),
                 describe(now));
    }
    const auto replacement = by_new_name_.find(entry.from);
    const bool is_overwritten = entry.action == PlanAction::replace && replacement != by_new_name_.end();
    // There is no conflict if the other process has produced the same result as the job.
    if (is_overwritten && plan_.entries[replacement->second].action == PlanAction::add &&
        are_identical(progress_, plan_.entries[replacement->second].slot, entry.from)) {
      cancel(replacement->second);
      cancel(index);
      return;
    }
    if (!is_moved_or_removed(entry) && entry.patch() != nullptr && !entry.patch()->is_append &&
        is_already_applied(progress_, *entry.patch(), entry.from)) {
      const EntryDetails agreed{.new_attributes = entry.details->new_attributes};
      cancel(index);
      if (agreed.new_attributes.permissions || !agreed.new_attributes.xattrs.empty())
        plan_.entries[index].mutable_details() = agreed;
      return;
    }
    const bool is_removal = is_moved_or_removed(entry) && entry.action != PlanAction::move;
    const bool can_overwrite =
        (is_removal || now.type() == entry.type) &&
        (entry.patch() == nullptr || fits_any_version(*entry.patch()) || may_differ_by_own_undo(entry, now));
    const auto overwrite = [&] {
      PlanEntry& mine = plan_.entries[index];
      mine.mutable_details().expected.reset();
      mine.is_recursive = is_removal;
      mine.type = now.type();
      if (mine.action == PlanAction::replace && mine.is_directory())
        remove_separately(plan_, transaction_, index);
    };
    handle_conflict(index, "was changed by somebody else",
                    can_overwrite ? overwrite : std::function<void()>());
  }

  // A directory that the job emptied must contain nothing that the plan does not remove.
  void check_emptied_directory(EntryIndex index) {
    const std::vector<std::string>* names = stat_cache_.listing(index);
    if (names == nullptr) return;
    for (const std::string& name : *names) {
      if (is_slot_of(name, transaction_) || by_old_name_.contains({index, name})) continue;
      if (const std::optional<KeptName> kept = KeptName::parse(name)) {
        if (kept->expiry > Timestamp::now().seconds && plan_.keep_until == 0)
          kept_in_removed_.emplace(plan_.path_of(index), transaction_of_interval(kept->interval));
        continue;
      }
      if (is_hidden_name(name)) {
        handle_conflict(index, "holds the output of another transaction");
      } else {
        handle_conflict(index, "has entries that somebody else added or changed",
                        [&] { plan_.entries[index].is_recursive = true; });
      }
      return;
    }
  }

  // Returns true if the plan discards this directory, or a staged directory that contains it.
  [[nodiscard]] bool is_discarded(EntryIndex directory) const {
    while (has_cancelled_ && plan_.entries[directory].action == PlanAction::staged)
      directory = plan_.entries[directory].from.directory;
    return plan_.entries[directory].action == PlanAction::discard;
  }

  void check_new_name(EntryIndex index) {
    const PlanEntry& entry = plan_.entries[index];
    if (!entry.gets_new_name()) return;
    if (stat_cache_.directory(entry.to.directory) == nullptr || is_discarded(entry.to.directory)) {
      const bool has_output =
          entry.action == PlanAction::add || entry.is_excerpt() || has_written_bytes(entry);
      if (has_output) {
        handle_loss(index, "has lost its directory");
      } else {
        handle_conflict(index, "has lost its directory");
      }
      return;
    }
    if (entry.action == PlanAction::add && !stat_cache_.exists(entry.slot)) {
      handle_loss(index, lost_new_version);
      return;
    }
    if (entry.action == PlanAction::link && !is_edited_ &&
        !stat_cache_.exists(plan_.entries[entry.source].initial_location())) {
      handle_conflict(index, "is a link to a file that somebody else removed");
      return;
    }
    const Attributes* existing = stat_cache_.attributes(entry.to);
    if (existing == nullptr || by_old_name_.contains(entry.to)) return;
    if (entry.action == PlanAction::add && !entry.is_conflict_copy() && try_to_merge(index, *existing))
      return;
    if (policy_ == OnConflict::both) {
      make_conflict_copy(index);
      return;
    }
    handle_conflict(index, made_by_another,
                    [&] { remove_conflicting_entry(plan_, transaction_, index, existing->type()); });
  }

  // Root's job may have made the entry, or its contents, as another user. Root's own permissions must then
  // not decide about a merge.
  bool may_creators_write(EntryIndex index, const Attributes& existing) {
    if (::geteuid() != 0) return true;
    const auto may_write = [&](const Attributes& made) {
      if (made.uid == manifest_.header().file_owner.value_or(0)) return true;
      if (existing.is_file() && (existing.mode & (S_ISUID | S_ISGID)) != 0) return false;
      return existing.uid == made.uid ||
             (existing.mode & (existing.gid == made.gid ? S_IWGRP : S_IWOTH)) != 0;
    };
    const PlanEntry& entry = plan_.entries[index];
    if (!may_write(progress_.open(entry.slot.directory)->at(entry.slot.name).stat())) return false;
    if (!entry.is_directory()) return true;
    const DirectoryRef staged = progress_.open(index);
    return std::ranges::all_of(
        staged->list(), [&](const DirectoryItem& item) { return may_write(staged->at(item.name).stat()); });
  }

  // Another process has created `existing` under the name of a new entry. Returns true if the plan can be
  // edited so that neither result is lost.
  bool try_to_merge(EntryIndex index, const Attributes& existing) {
    const PlanEntry& entry = plan_.entries[index];
    const bool is_mine = existing.uid == ::geteuid();
    // A private directory is not merged into another user's directory, which canny could not make private.
    if (entry.is_directory() && !is_mine &&
        (progress_.open(index)->metadata().stat().mode & (S_IRWXG | S_IRWXO)) == 0)
      return false;
    const auto may_write = [&] {
      return (is_mine || progress_.open(entry.to.directory)->at(entry.to.name).allows(W_OK)) &&
             may_creators_write(index, existing);
    };
    if (entry.is_directory() && existing.is_directory() && may_write()) {
      const DirectoryRef staged = progress_.open(index);
      std::vector<DirectoryItem> items = staged->list();
      for (DirectoryItem& item : items) {
        if (item.type == 0) item.type = staged->at(item.name).stat().type();
      }
      merges_.push_back({index, std::move(items), is_mine});
      // The merged directory must not grant permissions that the job's own directory denied.
      const uint32_t denied = existing.mode & ACCESSPERMS & ~staged->metadata().stat().mode;
      const bool sets_mode = entry.details && entry.details->new_attributes.permissions;
      if (is_mine && denied != 0 && !sets_mode)
        plan_.entries[index].mutable_details().new_attributes.permissions = existing.permissions() & ~denied;
    } else if (entry.is_append_only && existing.is_file() && may_write()) {
      merge_by_appending(plan_, index, progress_.open(entry.slot.directory)->at(entry.slot.name).stat().size);
    } else if (are_identical(progress_, entry.slot, entry.to)) {
      cancel_change(plan_, index);
    } else {
      return false;
    }
    is_edited_ = true;
    return true;
  }

  // A shard that is meant for old versions is empty until the commit, so a purge of empty directories may
  // have removed it. The old versions then go beside their files.
  void avoid_missing_shards() {
    for (PlanEntry& entry : plan_.entries) {
      if (entry.action == PlanAction::replace && stat_cache_.directory(entry.slot.directory) == nullptr)
        entry.slot.directory = entry.from.directory;
    }
  }

  void check_foreign_slots() {
    try {
      plan_.validate(transaction_);
    } catch (const Error&) {
      throw Conflict({Problem{".", "has directories that were moved in ways that do not fit together"}});
    }
    for (const EntryIndex index : find_foreign_slots(target_, transaction_, plan_, progress_)) {
      handle_conflict(index, "holds the output of another transaction");
    }
  }

  OpenTarget& target_;
  const Manifest& manifest_;
  const std::string_view transaction_ = manifest_.id();
  Plan plan_;
  const OnConflict policy_;

  PlanProgress progress_{target_, plan_};
  TargetStatCache stat_cache_{target_, progress_};

  std::map<EntryLocation, EntryIndex> by_old_name_;  // These entries are moved or removed. The key is `from`.
  std::map<EntryLocation, EntryIndex> by_new_name_;  // These entries get a new name. The key is `to`.
  std::vector<DirectoryMerge> merges_;               // These merges are applied at the end of the pass.
  std::set<EntryIndex> kept_;      // These old entries stay, because their replacement was skipped.
  std::vector<Problem> problems_;  // These conflicts make the commit fail.
  std::vector<Problem> skipped_;
  std::set<std::pair<std::string, std::string>> kept_in_removed_;  // Each is a path and a transaction's id.
  std::set<EntryLocation> conflict_names_;                         // make_conflict_copy() has tried these.
  std::set<std::string, std::less<>> unpublished_;
  ConflictRemedy remedy_ = ConflictRemedy::any;  // This resolves all of problems_.
  bool is_edited_ = false;                       // The current pass has edited the plan.
  bool has_cancelled_ = false;                   // Some pass has called cancel().
};

}  // namespace

Plan check_changes(OpenTarget& target, const Manifest& manifest, const Plan& changes,
                   OnConflict on_conflict) {
  return Checker(target, manifest, changes.clone(), on_conflict).run();
}

}  // namespace canny
