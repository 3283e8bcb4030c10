#include "stagers/undo/undo.hpp"

#include <cerrno>
#include <map>
#include <set>

#include "stagers/undo/new_entries.hpp"
#include "stagers/undo/saved_bytes.hpp"
#include "stagers/undo/undo_state.hpp"
#include "txn/publish/conflict_copies.hpp"

namespace canny {
namespace {

// A listing fetches the attributes of its entries in parallel, which pays off for this many of them.
constexpr size_t min_entries_for_listing = 16;

bool is_old(const PlanEntry& entry) {
  return entry.action == PlanAction::keep || entry.action == PlanAction::remove_with_parent ||
         entry.leaves_old_name();
}

// Reverses the plan of one interval. The later intervals have been reversed already.
class IntervalUndo {
 public:
  IntervalUndo(const KeptInterval& interval, UndoState& state) : interval_(interval), state_(state) {}

  void run() {
    const std::optional<InodeInfo> kept = state_.find(root_inode, interval_.name.text());
    if (!kept) throw IoError(ENOENT, "open", interval_.name.text(), "its time may have run out a moment ago");
    kept_ = kept->id;
    static_cast<void>(state_.workspace.list(kept_));
    find_remaining_entries();
    find_old_entries();
    note_directory_times();

    // An old entry first returns to its directory under a hidden name, because its real name may still be
    // taken.
    for (const EntryIndex index : old_order_) {
      if (plan_.entries[index].leaves_old_name()) bring_back(index);
    }
    remove_new_entries();
    for (const EntryIndex index : old_order_) {
      if (found_[index].is_brought_back) give_old_name(index);
    }
    for (const EntryIndex index : old_order_) restore_content_and_attributes(index);

    for (const NamedInode& left : state_.workspace.list(kept_))
      state_.remove_tree(kept_, left.name, left.inode);
    state_.remove(root_inode, interval_.name.text(), *kept);
    for (const Found& found : found_) {
      if (found.now) state_.distrust_change_time(found.now->id);
    }
  }

 private:
  // Says where one of the plan's entries is, before the undo changes anything.
  struct Found {
    std::optional<InodeInfo> now;
    InodeId directory = no_inode;
    std::string name;
    const PublishedEntry* published = nullptr;
    bool is_brought_back = false;
    bool is_left_alone = false;
    bool holds_moved_entry =
        false;  // An entry that the commit only moved has been brought back below this one.
  };

  // Returns no_inode if the directory is gone.
  [[nodiscard]] InodeId directory_id(EntryIndex index) const {
    const std::optional<InodeInfo>& now = found_[index].now;
    return now && now->attributes.is_directory() ? now->id : no_inode;
  }
  [[nodiscard]] std::string hidden_name(EntryIndex index) const {
    return slot_name(interval_.name.interval, index);
  }
  [[nodiscard]] std::string old_path(EntryIndex index) const {
    std::string path = plan_.entries[index].from.name;
    for (EntryIndex at = plan_.entries[index].from.directory; at != 0; at = plan_.entries[at].from.directory)
      path.insert(0, plan_.entries[at].from.name + '/');
    return index == 0 ? "." : path;
  }

  bool look_in(EntryIndex index, InodeId directory, const std::string& name) {
    Found& found = found_[index];
    found.directory = directory;
    found.name = name;
    found.now = state_.find(directory, name);
    return found.now.has_value();
  }

  void find_remaining_entries() {
    std::vector<size_t> children(plan_.entries.size());
    for (EntryIndex index = 1; index < plan_.entries.size(); ++index) {
      if (remains_[index]) ++children[plan_.entries[index].final_location().directory];
    }
    found_[0] = {.now = state_.with_final_mode(state_.workspace.stat(root_inode)),
                 .published = published_.target()};
    for (const EntryIndex index : plan_.top_down(&PlanEntry::final_location)) {
      const PlanEntry& entry = plan_.entries[index];
      const EntryLocation& location = entry.final_location();
      if (!remains_[index]) continue;
      if (index != 0) {
        found_[index].published = published_.find(found_[location.directory].published, location.name);
        // What lies in a new directory that cannot be entered is removed with that directory.
        if (is_old(entry) || is_old(plan_.entries[location.directory]) || entry.is_directory())
          ignore_denied(!is_old(entry),
                        [&] { look_in(index, directory_id(location.directory), location.name); });
      }
      if (entry.gets_new_name()) by_new_name_[entry.to] = index;
      if (children[index] >= min_entries_for_listing && directory_id(index) != no_inode)
        ignore_denied(true, [&] { static_cast<void>(state_.workspace.list(directory_id(index))); });
    }
  }

  static void ignore_denied(bool ignores, const std::function<void()>& step) {
    try {
      step();
    } catch (const IoError& error) {
      if (!ignores || error.code() != EACCES) throw;
    }
  }

  void find_old_entries() {
    for (const EntryIndex index : old_order_) {
      const PlanEntry& entry = plan_.entries[index];
      if (entry.is_old_version()) {
        if (!look_in(index, kept_, old_version_name(index)))
          look_in(index, directory_id(entry.from.directory),
                  KeptName{interval_.name.interval, interval_.name.expiry, index}.text());
      } else if (is_old(entry) && !remains_[index] && (entry.is_directory() || entry.patch() != nullptr)) {
        ignore_denied(true, [&] { look_in(index, directory_id(entry.from.directory), entry.from.name); });
      }
    }
  }

  // A directory in which others have changed names since must not look older than their changes.
  void note_directory_times() {
    for (const auto& [index, time] : plan_.old_directory_times) {
      const Found& found = found_[index];
      if (directory_id(index) == no_inode) continue;
      const bool has_same_time = found.published != nullptr &&
                                 found.published->attributes.modified == found.now->attributes.modified;
      state_.restore_time(
          found.now->id, time,
          index == 0 ? interval_.has_same_names_in_target : !remains_[index] || has_same_time);
    }
  }

  // Returns false if an old entry that still has a name has changed, and must be left alone.
  bool may_change(EntryIndex index, ConflictRemedy if_changed) {
    const Found& found = found_[index];
    if (!found.now)
      return state_.may_overwrite(plan_.path_of(index), removed_since, ConflictRemedy::theirs_or_both);
    if (state_.is_as_published(*found.now, found.published, interval_)) return true;
    if (found.now->attributes.type() != plan_.entries[index].type)
      if_changed = ConflictRemedy::theirs_or_both;
    return state_.may_overwrite(plan_.path_of(index), interval_.published ? changed_since : may_have_changed,
                                if_changed);
  }

  [[nodiscard]] ConflictRemedy remedy_if_changed(EntryIndex index) const {
    const Found& found = found_[index];
    const Patch* patch = plan_.entries[index].patch();
    if (patch == nullptr || !found.now || !interval_.published) return ConflictRemedy::any;
    return found.published != nullptr &&
                   can_restore_from(*patch, found.published->attributes, found.now->attributes)
               ? ConflictRemedy::any
               : ConflictRemedy::theirs_or_both;
  }

  bool may_bring_back(EntryIndex index) {
    const PlanEntry& entry = plan_.entries[index];
    const bool is_move = entry.action == PlanAction::move;
    if (is_move && !may_change(index, remedy_if_changed(index))) return false;
    if (!found_[index].now) {
      // Without its old version, the new one is all that there is.
      if (const auto newer = by_new_name_.find(entry.from); newer != by_new_name_.end())
        found_[newer->second].is_left_alone = plan_.entries[newer->second].action != PlanAction::move;
      return state_.may_overwrite(old_path(index), lost_old_version, ConflictRemedy::theirs);
    }
    if (directory_id(entry.from.directory) != no_inode && !is_below_entry_left_alone(index)) return true;
    return state_.may_overwrite(old_path(index), "has lost its directory",
                                is_move ? ConflictRemedy::theirs_or_both : ConflictRemedy::theirs);
  }

  // Such a directory is not at its old place. It may be about to be deleted with the kept directory.
  [[nodiscard]] bool is_below_entry_left_alone(EntryIndex index) const {
    for (EntryIndex at = plan_.entries[index].from.directory; at != 0 && has_left_alone_;
         at = plan_.entries[at].from.directory) {
      if (found_[at].is_left_alone) return true;
    }
    return false;
  }

  void bring_back(EntryIndex index) {
    const PlanEntry& entry = plan_.entries[index];
    Found& found = found_[index];
    if (!may_bring_back(index)) {
      found.is_left_alone = has_left_alone_ = true;
      if (found.now) staying_.insert(found.now->id);
      return;
    }
    state_.rename(found.directory, found.name, directory_id(entry.from.directory), hidden_name(index));
    found.is_brought_back = true;
    if (entry.action != PlanAction::move) return;
    for (EntryIndex at = index; at != 0 && !found_[at].holds_moved_entry;
         at = plan_.entries[at].from.directory)
      found_[at].holds_moved_entry = true;
  }

  void remove_new_entries() {
    for (const auto& [location, index] : by_new_name_) {
      const Found& found = found_[index];
      // A new entry in a new directory is removed with that directory.
      if (is_old(plan_.entries[index]) || !is_old(plan_.entries[location.directory]) || !found.now ||
          found.is_left_alone)
        continue;
      remove_new_entry(state_, interval_, published_, staying_,
                       {found.directory, found.name, plan_.path_of(index), *found.now, found.published});
    }
  }

  // Returns true if the entry's old name is free, or has been made free.
  bool clear_old_name(EntryIndex index) {
    const EntryLocation& from = plan_.entries[index].from;
    const std::optional<InodeInfo> other = state_.find(directory_id(from.directory), from.name);
    const auto newer = by_new_name_.find(from);
    const std::optional<InodeInfo> replacement =
        newer != by_new_name_.end() ? found_[newer->second].now : std::nullopt;
    const std::string path = plan_.path_of(from);
    if (!other) {
      if (newer == by_new_name_.end() || replacement || found_[index].holds_moved_entry) return true;
      return state_.may_overwrite(path, removed_since) || state_.options.on_conflict == OnConflict::both;
    }
    // If the commit's own entry has stayed, its conflict has been handled already.
    if ((replacement && replacement->id == other->id) || !state_.may_overwrite(path, added_since))
      return false;
    state_.remove_tree(directory_id(from.directory), from.name, *other);
    return true;
  }

  void give_old_name(EntryIndex index) {
    const PlanEntry& entry = plan_.entries[index];
    Found& found = found_[index];
    const InodeId directory = directory_id(entry.from.directory);
    // The directory may have been dropped, with all that was brought back to it.
    if (!state_.find(directory, hidden_name(index))) {
      found.is_left_alone = true;
    } else if (clear_old_name(index)) {
      state_.rename(directory, hidden_name(index), directory, entry.from.name);
      state_.note_change(old_path(index),
                         entry.action == PlanAction::move ? OutputKind::moved : OutputKind::added,
                         found.now->attributes);
    } else if (state_.options.on_conflict == OnConflict::both || found.holds_moved_entry) {
      // An entry that the commit only moved is no old version, so it is never dropped.
      make_conflict_copy(directory, hidden_name(index), entry.from, false);
    } else {
      state_.remove_tree(directory, hidden_name(index), *found.now);
      found.is_left_alone = true;
    }
  }

  void make_conflict_copy(InodeId directory, const std::string& name, const EntryLocation& wanted,
                          bool is_excerpt) {
    EntryLocation copy = wanted;
    unsigned attempt = 0;
    do {
      copy.name = conflict_name(wanted.name, transaction_of_interval(interval_.name.interval), ++attempt);
    } while (state_.find(directory_id(copy.directory), copy.name));
    state_.rename(directory, name, directory_id(copy.directory), copy.name);
    state_.note_conflict_copy(plan_.path_of(wanted), {plan_.path_of(copy), is_excerpt});
  }

  // Returns the attributes to set, without those that a directory has already or gets at the end.
  [[nodiscard]] AttributeChange attributes_to_restore(EntryIndex index) const {
    const PlanEntry& entry = plan_.entries[index];
    AttributeChange change = entry.details->undo_attributes;
    if (!entry.is_directory()) return change;
    change.modified.reset();
    const PublishedEntry* published = found_[index].published;
    if (published != nullptr && change.xattrs.empty() &&
        change.permissions == published->attributes.permissions())
      change.permissions.reset();
    return change;
  }

  void restore_content_and_attributes(EntryIndex index) {
    const PlanEntry& entry = plan_.entries[index];
    const Found& found = found_[index];
    if (!is_old(entry) || !entry.details || found.is_left_alone) return;
    const Patch* patch = entry.patch();
    const AttributeChange change = attributes_to_restore(index);
    if (patch == nullptr && change.empty()) return;
    const bool needs_saved = patch != nullptr && !patch->saved.empty();
    const std::optional<InodeInfo> saved =
        needs_saved ? state_.find(kept_, undo_data_name(index)) : std::nullopt;
    if (needs_saved && !saved) {
      state_.may_overwrite(old_path(index), lost_old_version, ConflictRemedy::theirs);
      return;
    }
    const bool is_in_place = entry.action == PlanAction::keep && remains_[index];
    if (is_in_place && !may_change(index, remedy_if_changed(index))) {
      if (saved && state_.options.on_conflict == OnConflict::both &&
          directory_id(entry.from.directory) != no_inode)
        make_conflict_copy(kept_, undo_data_name(index), entry.from, true);
      return;
    }
    if (!found.now || state_.workspace.stat(found.now->id).attributes.links == 0) return;
    if (patch != nullptr && state_.options.is_dry_run) {
      state_.workspace.resize(found.now->id, patch->old_size);
    } else if (patch != nullptr) {
      restore_saved_bytes(state_.workspace, found.now->id, saved ? saved->id : no_inode, *patch);
    }
    state_.set_attributes(found.now->id, change);
    if (!change.modified && (patch != nullptr || entry.details->new_attributes.modified))
      state_.distrust_modification_time(found.now->id);
    if (is_in_place)
      state_.note_change(old_path(index), OutputKind::changed,
                         state_.workspace.stat(found.now->id).attributes);
  }

  const KeptInterval& interval_;
  UndoState& state_;
  const Plan& plan_ = interval_.plan;
  const PublishedIndex published_{interval_.published};
  const std::vector<bool> remains_ = plan_.remaining();
  const std::vector<EntryIndex> old_order_ = plan_.top_down(&PlanEntry::initial_location);

  InodeId kept_ = no_inode;
  std::vector<Found> found_ = std::vector<Found>(plan_.entries.size());
  std::map<EntryLocation, EntryIndex> by_new_name_;
  std::set<InodeId> staying_;
  bool has_left_alone_ = false;
};

}  // namespace

UndoResult add_undo(const std::vector<KeptInterval>& intervals, const UndoOptions& options,
                    Workspace& workspace) {
  UndoState state(options, workspace);
  for (const KeptInterval& interval : intervals) IntervalUndo(interval, state).run();
  return state.finish();
}

}  // namespace canny
