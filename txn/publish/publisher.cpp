#include "txn/publish/publisher.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>
#include <optional>
#include <string>
#include <utility>

#include "txn/api/transaction_errors.hpp"
#include "txn/base/error.hpp"
#include "txn/publish/conflict_copies.hpp"
#include "txn/publish/patches.hpp"
#include "txn/storage/directory_cache.hpp"

namespace canny {
namespace {

using boost::adaptors::reverse;
using Position = PlanProgress::Position;

bool is_directory_move(const PlanEntry& entry) {
  return entry.action == PlanAction::move && entry.is_directory();
}
bool has_temporary_permissions(const PlanEntry& entry) {
  return entry.details && entry.details->temporary_permissions;
}
bool is_patched(const PlanEntry& entry) { return entry.patch() != nullptr; }
bool is_link(const PlanEntry& entry) { return entry.action == PlanAction::link; }

bool gets_slot_in_detach(const PlanEntry& entry) { return entry.leaves_old_name() || is_link(entry); }

// Returns the entry whose step makes the last closed file appear, or 0. A new tree appears in one rename, so
// for a file inside a new tree this is the top of that tree.
EntryIndex last_step_of(const Plan& plan) {
  EntryIndex last =
      plan.entries[plan.last_closed_file].gets_new_name() || is_patched(plan.entries[plan.last_closed_file])
          ? plan.last_closed_file
          : 0;
  for (EntryIndex at = plan.last_closed_file; at != 0; at = plan.entries[at].final_location().directory) {
    if (plan.entries[at].action == PlanAction::add) last = at;
  }
  return last;
}

}  // namespace

void apply_durably(PlanProgress& progress, const Plan& plan, EntryIndex index,
                   const AttributeChange& change) {
  if (change.empty()) return;
  const PlanEntry& entry = plan.entries[index];
  const std::string name = index == 0 ? "." : progress.location(index).name;
  const DirectoryRef parent = progress.open(index == 0 ? 0 : progress.location(index).directory);
  // The entry is opened first, because its new mode may forbid that. If it cannot be opened, its parent
  // directory is synced instead.
  std::optional<File> opened;
  try {
    if (entry.is_directory() || entry.type == S_IFREG) opened = parent->open_file(name, O_RDONLY);
  } catch (const IoError& error) {
    if (error.code() != EACCES) throw;
  }
  if (opened) {
    opened->metadata().apply_if_permitted(change);
    opened->sync_attributes();
  } else {
    parent->at(name).apply_if_permitted(change);
    parent->sync();
  }
}

Publisher::Publisher(OpenTarget& target, Manifest& manifest, const Plan& plan, PlanProgress& progress)
    : target_(target), manifest_(manifest), plan_(plan), progress_(progress), last_(last_step_of(plan)) {
  progress.allocate_positions();
  const auto detached = plan.depths(&PlanEntry::initial_location,
                                    [](const PlanEntry& entry) { return entry.leaves_old_name(); });
  const auto moved = plan.depths(&PlanEntry::final_location, is_directory_move);
  const auto added = plan.depths(&PlanEntry::final_location,
                                 [](const PlanEntry& entry) { return entry.action == PlanAction::add; });
  for (EntryIndex index = 1; index < plan.entries.size(); ++index) {
    const PlanEntry& entry = plan.entries[index];
    if (entry.leaves_old_name()) detach_batches_[detached[entry.from.directory]].push_back(index);
    if (is_directory_move(entry)) {
      directory_move_batches_[moved[index]].push_back(index);
    } else if (entry.gets_new_name() && index != last_) {
      attach_batches_[std::max(added[entry.to.directory], added[entry.slot.directory])].push_back(index);
    }
  }
}

bool Publisher::needs_detaching() const {
  return !select([](const PlanEntry& e) {
            return e.leaves_old_name() || is_link(e) || is_patched(e) || has_temporary_permissions(e);
          }).empty();
}

void Publisher::detach() {
  run_in_parallel(select(has_temporary_permissions), [&](EntryIndex index) {
    apply_durably(progress_, plan_, index,
                  {.permissions = plan_.entries[index].details->temporary_permissions});
  });
  // The links are made after the patches, because a link becomes a copy if the target refuses it.
  run_in_parallel(select(is_patched), [&](EntryIndex index) {
    if (!patches_last(index)) apply_patch(manifest_, plan_, progress_, index);
  });
  run_by_directory(select(is_link), &PlanEntry::slot, &Publisher::make_link);
  for (const auto& [depth, batch] : reverse(detach_batches_))
    run_by_directory(batch, &PlanEntry::slot, &Publisher::detach_one);
  sync_directories_of(select(gets_slot_in_detach));
}

void Publisher::attach() {
  std::vector<Problem> lost =
      progress_.lost_entries([](const PlanEntry& entry) { return entry.gets_new_name(); }, lost_new_version);
  if (!lost.empty()) throw DataLoss(std::move(lost));
  // PlanProgress::probe() takes an attached directory as proof that the earlier batches are complete. So each
  // batch is synced before the next one starts.
  for (const auto& [depth, batch] : directory_move_batches_) {
    run_in_order(batch, &Publisher::attach_one);
    sync_directories_of(batch);
  }
  run_in_parallel(select([](const PlanEntry& entry) { return entry.has_attributes(); }),
                  [&](EntryIndex index) {
                    if (!patches_last(index)) set_attributes(index);
                  });
  Indices attached;
  for (const auto& [depth, batch] : reverse(attach_batches_)) {
    run_by_directory(batch, &PlanEntry::to, &Publisher::attach_one);
    attached.insert(attached.end(), batch.begin(), batch.end());
  }
  sync_directories_of(attached);

  if (patches_last(last_)) {
    manifest_.confirm_ownership();
    apply_patch(manifest_, plan_, progress_, last_);
    set_attributes(last_);
  }
  if (!plan_.entries[last_].gets_new_name()) return;
  run_in_order({last_}, &Publisher::attach_one);
  sync_directories_of({last_});
}

void Publisher::unattach() {
  Indices unattached;
  if (plan_.entries[last_].gets_new_name()) unattached.push_back(last_);
  run_in_order(unattached, &Publisher::unattach_one);
  for (const auto& [depth, batch] : attach_batches_) {
    run_by_directory(batch, &PlanEntry::to, &Publisher::unattach_one);
    unattached.insert(unattached.end(), batch.begin(), batch.end());
  }
  sync_directories_of(unattached);
  for (const auto& [depth, batch] : reverse(directory_move_batches_)) {
    run_in_order(batch, &Publisher::unattach_one);
    sync_directories_of(batch);
  }
}

void Publisher::undetach() {
  for (const auto& [depth, batch] : detach_batches_)
    run_by_directory(batch, &PlanEntry::slot, &Publisher::undetach_one);
  run_by_directory(select(is_link), &PlanEntry::slot, &Publisher::undetach_one);
  sync_directories_of(select(gets_slot_in_detach));
  note_unrestored(progress_.missing_at(
      &PlanEntry::from, select([](const PlanEntry& entry) { return entry.leaves_old_name(); })));
  Indices patched = select(is_patched);
  if (!patched.empty()) {
    note_unrestored(lost_undo_data(manifest_, plan_));
    note_unrestored(progress_.missing_at(&PlanEntry::from, patched));
    const auto is_unrestored = [&](EntryIndex index) {
      const MutexLock lock(mutex_);
      return unrestored_.contains(index);
    };
    std::erase_if(patched, is_unrestored);
    note_unrestored(unverifiable_appends(plan_, progress_, patched));
    std::erase_if(patched, is_unrestored);
    manifest_.confirm_ownership();
    revert_patches(target_, manifest_, plan_, progress_, patched);
  }
  run_in_parallel(
      select([](const PlanEntry& entry) { return entry.details && !entry.details->undo_attributes.empty(); }),
      [&](EntryIndex index) { restore_attributes(index); });
}

// Returns true if the entry's patch is the last step of the commit. The source of a new link is patched
// earlier, because the link may become a copy.
bool Publisher::patches_last(EntryIndex index) const {
  const auto is_source = [&](const PlanEntry& entry) { return is_link(entry) && entry.source == index; };
  return index == last_ && is_patched(plan_.entries[index]) &&
         std::none_of(plan_.entries.begin(), plan_.entries.end(), is_source);
}

std::vector<Problem> Publisher::links_made_as_copies() const {
  const MutexLock lock(mutex_);
  std::vector<Problem> problems;
  problems.reserve(copied_.size());
  for (const EntryIndex index : copied_)
    problems.push_back({plan_.path_of(index), "the target refuses such a hard link"});
  return problems;
}

void Publisher::note_unrestored(const Indices& indices) {
  const MutexLock lock(mutex_);
  unrestored_.insert(indices.begin(), indices.end());
}

std::vector<Problem> Publisher::unrestored() const {
  const MutexLock lock(mutex_);
  std::vector<Problem> problems;
  problems.reserve(unrestored_.size());
  for (const EntryIndex index : unrestored_) {
    const PlanEntry& entry = plan_.entries[index];
    if (entry.gets_new_name() && progress_.position(index) == Position::to) {
      problems.push_back(
          {plan_.path_of(entry.to), "stays published, because its directory " + lost_new_version});
    } else {
      problems.push_back({plan_.path_of(entry.from), lost_old_version});
    }
  }
  return problems;
}

Publisher::Indices Publisher::select(const std::function<bool(const PlanEntry&)>& is_wanted) const {
  Indices indices;
  for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
    if (is_wanted(plan_.entries[index])) indices.push_back(index);
  }
  return indices;
}

void Publisher::run_one(EntryIndex index, const std::function<void(EntryIndex)>& step) const {
  manifest_.confirm_ownership_if_expired();
  try {
    step(index);
  } catch (const IoError& error) {
    throw error.restated("publish", plan_.path_of(index));
  }
}

void Publisher::run_in_parallel(const Indices& indices, const std::function<void(EntryIndex)>& step) {
  target_.pool().for_each(indices.size(), [&](size_t i) { run_one(indices[i], step); });
}

void Publisher::run_in_order(const Indices& indices, Step step) {
  if (!indices.empty()) manifest_.confirm_ownership();
  for (const EntryIndex index : indices) run_one(index, [&](EntryIndex each) { (this->*step)(each); });
}

// A file system makes one change at a time in a directory. So each directory gets one worker, and the
// directory with the most entries starts first.
void Publisher::run_by_directory(const Indices& indices, EntryLocation PlanEntry::*location, Step step) {
  if (!indices.empty()) manifest_.confirm_ownership();
  std::map<EntryIndex, Indices> by_directory;
  for (const EntryIndex index : indices)
    by_directory[(plan_.entries[index].*location).directory].push_back(index);
  std::vector<Indices> groups;
  groups.reserve(by_directory.size());
  for (auto& [directory, group] : by_directory) groups.push_back(std::move(group));
  std::stable_sort(groups.begin(), groups.end(),
                   [](const Indices& a, const Indices& b) { return a.size() > b.size(); });
  target_.pool().for_each(groups.size(), [&](size_t group) {
    for (const EntryIndex index : groups[group]) {
      run_one(index, [&](EntryIndex each) { (this->*step)(each); });
      target_.pool().pause_if_over_limit();
    }
  });
}

void Publisher::sync_directories_of(const Indices& indices) {
  std::set<EntryIndex> directories;
  for (const EntryIndex index : indices) {
    const PlanEntry& entry = plan_.entries[index];
    directories.insert(entry.slot.directory);
    if (entry.leaves_old_name()) directories.insert(entry.from.directory);
    if (entry.gets_new_name()) directories.insert(entry.to.directory);
  }
  run_in_parallel({directories.begin(), directories.end()}, [&](EntryIndex index) {
    if (const DirectoryRef directory = progress_.find(index)) directory->sync();
  });
}

Directory::Renamed Publisher::rename(const EntryLocation& from, const EntryLocation& to) {
  return progress_.open(from.directory)->rename(from.name, *progress_.open(to.directory), to.name);
}

void Publisher::make_link(EntryIndex index) {
  const PlanEntry& entry = plan_.entries[index];
  const DirectoryRef to = progress_.open(entry.slot.directory);
  // An earlier try may have left an incomplete copy in the slot.
  if (progress_.position(index) == Position::slot) to->unlink(entry.slot.name);
  progress_.set_position(index, Position::slot);
  if (entry.is_excerpt()) {
    write_excerpt(plan_, progress_, index);
    return;
  }
  const EntryLocation& source = progress_.location(entry.source);
  const DirectoryRef from = progress_.open(source.directory);
  if (from->link(source.name, *to, entry.slot.name)) return;
  from->copy(source.name, *to, entry.slot.name);
  if (const PlanEntry& original = plan_.entries[entry.source]; original.has_attributes()) {
    apply_durably(progress_, plan_, index, original.details->new_attributes);
  }
  const MutexLock lock(mutex_);
  copied_.insert(index);
}

void Publisher::detach_one(EntryIndex index) {
  if (progress_.position(index) != Position::from) return;
  const PlanEntry& entry = plan_.entries[index];
  const bool is_linked = entry.action == PlanAction::replace &&
                         progress_.open(entry.from.directory)
                             ->link(entry.from.name, *progress_.open(entry.slot.directory), entry.slot.name);
  if (!is_linked) rename(entry.from, entry.slot);
  progress_.set_position(index, Position::slot);
}

void Publisher::undetach_one(EntryIndex index) {
  if (progress_.position(index) != Position::slot) return;
  const PlanEntry& entry = plan_.entries[index];
  // If the old name still exists, the slot is only a second hard link. A rename of one link of a file onto
  // another does nothing, so the slot is unlinked instead.
  const bool is_extra_link =
      is_link(entry) || (entry.action == PlanAction::replace &&
                         progress_.open(entry.from.directory)->at(entry.from.name).exists());
  if (is_extra_link) {
    progress_.open(entry.slot.directory)->unlink(entry.slot.name);
  } else {
    rename(entry.slot, entry.from);
  }
  progress_.set_position(index, Position::from);
}

void Publisher::attach_one(EntryIndex index) {
  if (progress_.position(index) == Position::to) return;
  const PlanEntry& entry = plan_.entries[index];
  if (rename(entry.slot, entry.to) == Directory::Renamed::presumed && !progress_.is_attached(index))
    throw DataLoss({Problem{plan_.path_of(index), lost_new_version}});
  progress_.set_position(index, Position::to);
}

void Publisher::unattach_one(EntryIndex index) {
  if (progress_.position(index) != Position::to) return;
  // If the old version has been lost, the new version keeps the name.
  const EntryIndex old = progress_.displaced_by(index);
  if (progress_.position(old) == Position::lost) {
    note_unrestored({old});
    return;
  }
  try {
    rename(plan_.entries[index].to, plan_.entries[index].slot);
  } catch (const IoError& error) {
    // If another process has removed the entry since, the rest of the commit can still be undone.
    if (error.code() != ENOENT) throw;
    // If a purge has deleted the directory of its slot instead, only an old version can take the name back.
    const EntryLocation& to = plan_.entries[index].to;
    if (const DirectoryRef parent = progress_.find(to.directory);
        parent && parent->at(to.name).find(Freshness::fresh)) {
      if (plan_.entries[old].action != PlanAction::replace) {
        note_unrestored({index});
        return;
      }
      rename(plan_.entries[old].slot, to);
      progress_.set_position(old, Position::from);
    }
  }
  progress_.set_position(index, Position::slot);
}

void Publisher::restore_attributes(EntryIndex index) {
  try {
    apply_durably(progress_, plan_, index, plan_.entries[index].details->undo_attributes);
  } catch (const IoError& error) {
    if (error.code() != ENOENT) throw;  // The reason is the same as in unattach_one().
  }
}

// The clean phase sets a directory's times, and any mode that denies access to its owner, after it has
// deleted the slots in the directory.
void Publisher::set_attributes(EntryIndex index) {
  AttributeChange change = plan_.entries[index].details->new_attributes;
  if (plan_.entries[index].is_directory()) {
    change.accessed.reset();
    change.modified.reset();
    if (change.permissions) *change.permissions |= S_IRWXU;
  }
  apply_durably(progress_, plan_, index, change);
}

}  // namespace canny
