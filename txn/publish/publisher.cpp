#include "txn/publish/publisher.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>

#include "txn/publish/patches.hpp"

namespace canny {
namespace {

using boost::adaptors::reverse;
using Position = PlanProgress::Position;

bool is_directory_move(const Entry& entry) { return entry.action == Action::move && entry.is_directory(); }
bool is_widened(const Entry& entry) { return entry.details && entry.details->widened; }
bool is_patched(const Entry& entry) { return entry.patch() != nullptr; }
bool is_link(const Entry& entry) { return entry.action == Action::link; }

// A new tree appears in one rename, so that is the step that counts for a file within it.
EntryIndex last_step_of(const Plan& plan) {
  EntryIndex last = plan.entries[plan.last].arrives() || is_patched(plan.entries[plan.last]) ? plan.last : 0;
  for (EntryIndex at = plan.last; at != 0; at = plan.entries[at].home().directory) {
    if (plan.entries[at].action == Action::add) last = at;
  }
  return last;
}

}  // namespace

void apply_durably(PlanProgress& progress, const Plan& plan, EntryIndex index,
                   const AttributeChange& change) {
  if (change.empty()) return;
  const Entry& entry = plan.entries[index];
  const std::string name = index == 0 ? "." : progress.location(index).name;
  const DirectoryRef parent = progress.open(index == 0 ? 0 : progress.location(index).directory);
  // Opened first, since the new mode may forbid it. What cannot be opened is synced by way of its directory.
  std::optional<File> opened;
  try {
    if (entry.is_directory() || entry.type == S_IFREG) opened = parent->open_file(name, O_RDONLY);
  } catch (const IoError& error) {
    if (error.code() != EACCES) throw;
  }
  (opened ? opened->metadata() : parent->at(name)).apply_if_permitted(change);
  opened ? opened->sync_attributes() : parent->sync();
}

Publisher::Publisher(OpenTarget& target, Manifest& manifest, const Plan& plan, PlanProgress& progress)
    : target_(target), manifest_(manifest), plan_(plan), progress_(progress), last_(last_step_of(plan)) {
  progress.allocate_positions();
  const auto departing = plan.depths(&Entry::start, [](const Entry& entry) { return entry.departs(); });
  const auto moved = plan.depths(&Entry::home, is_directory_move);
  const auto added =
      plan.depths(&Entry::home, [](const Entry& entry) { return entry.action == Action::add; });
  for (EntryIndex index = 1; index < plan.entries.size(); ++index) {
    const Entry& entry = plan.entries[index];
    if (entry.departs()) departures_[departing[entry.from.directory]].push_back(index);
    if (is_directory_move(entry)) {
      directory_moves_[moved[index]].push_back(index);
    } else if (entry.arrives() && index != last_) {
      arrivals_[std::max(added[entry.to.directory], added[entry.slot.directory])].push_back(index);
    }
  }
}

bool Publisher::needs_detaching() const {
  return !select([](const Entry& e) {
            return e.departs() || is_link(e) || is_patched(e) || is_widened(e);
          }).empty();
}

void Publisher::detach() {
  run_in_parallel(select(is_widened), [&](EntryIndex index) {
    apply_durably(progress_, plan_, index, {.permissions = plan_.entries[index].details->widened});
  });
  // Links are made after the patches, in case they turn out as copies.
  run_in_parallel(select(is_patched), [&](EntryIndex index) {
    if (!patches_last(index)) apply_patch(manifest_, plan_, progress_, index);
  });
  run_by_directory(select(is_link), &Entry::slot, &Publisher::make_link);
  for (const auto& [depth, wave] : reverse(departures_))
    run_by_directory(wave, &Entry::slot, &Publisher::detach_one);
  sync_directories_of(select([](const Entry& entry) { return entry.departs() || is_link(entry); }));
}

void Publisher::attach() {
  std::vector<Problem> lost =
      progress_.losses([](const Entry& entry) { return entry.arrives(); }, lost_new_version);
  if (!lost.empty()) throw DataLoss(std::move(lost));
  // A survey takes a directory's arrival as proof of the earlier waves, so each is synced before the next.
  for (const auto& [depth, wave] : directory_moves_) {
    run_in_order(wave, &Publisher::attach_one);
    sync_directories_of(wave);
  }
  run_in_parallel(select([](const Entry& entry) { return entry.has_attributes(); }), [&](EntryIndex index) {
    if (!patches_last(index)) set_attributes(index);
  });
  Indices arrived;
  for (const auto& [depth, wave] : reverse(arrivals_)) {
    run_by_directory(wave, &Entry::to, &Publisher::attach_one);
    arrived.insert(arrived.end(), wave.begin(), wave.end());
  }
  sync_directories_of(arrived);

  if (patches_last(last_)) {
    manifest_.confirm();
    apply_patch(manifest_, plan_, progress_, last_);
    set_attributes(last_);
  }
  if (!plan_.entries[last_].arrives()) return;
  run_in_order({last_}, &Publisher::attach_one);
  sync_directories_of({last_});
}

void Publisher::unattach() {
  Indices withdrawn;
  if (plan_.entries[last_].arrives()) withdrawn.push_back(last_);
  run_in_order(withdrawn, &Publisher::unattach_one);
  for (const auto& [depth, wave] : arrivals_) {
    run_by_directory(wave, &Entry::to, &Publisher::unattach_one);
    withdrawn.insert(withdrawn.end(), wave.begin(), wave.end());
  }
  sync_directories_of(withdrawn);
  for (const auto& [depth, wave] : reverse(directory_moves_)) {
    run_in_order(wave, &Publisher::unattach_one);
    sync_directories_of(wave);
  }
}

void Publisher::undetach() {
  for (const auto& [depth, wave] : departures_)
    run_by_directory(wave, &Entry::slot, &Publisher::undetach_one);
  run_by_directory(select(is_link), &Entry::slot, &Publisher::undetach_one);
  sync_directories_of(select([](const Entry& entry) { return entry.departs() || is_link(entry); }));
  for (const EntryIndex index :
       progress_.missing_at(&Entry::from, select([](const Entry& entry) { return entry.departs(); })))
    unrestored_.insert(index);
  Indices patched = select(is_patched);
  if (!patched.empty()) {
    for (const EntryIndex index : lost_undo_data(manifest_, plan_)) unrestored_.insert(index);
    for (const EntryIndex index : progress_.missing_at(&Entry::from, patched)) unrestored_.insert(index);
    const auto is_unrestored = [&](EntryIndex index) { return unrestored_.contains(index); };
    std::erase_if(patched, is_unrestored);
    for (const EntryIndex index : unverifiable_appends(plan_, progress_, patched)) unrestored_.insert(index);
    std::erase_if(patched, is_unrestored);
    manifest_.confirm();
    revert_patches(target_, manifest_, plan_, progress_, patched);
  }
  run_in_parallel(select([](const Entry& entry) { return entry.details && !entry.details->restore.empty(); }),
                  [&](EntryIndex index) { restore_attributes(index); });
}

bool Publisher::patches_last(EntryIndex index) const {
  const auto is_source = [&](const Entry& entry) { return is_link(entry) && entry.source == index; };
  return index == last_ && is_patched(plan_.entries[index]) &&
         std::none_of(plan_.entries.begin(), plan_.entries.end(), is_source);
}

std::vector<Problem> Publisher::copies() const {
  const std::lock_guard lock(mutex_);
  std::vector<Problem> problems;
  problems.reserve(copied_.size());
  for (const EntryIndex index : copied_)
    problems.push_back({plan_.path_of(index), "the target refuses such a hard link"});
  return problems;
}

std::vector<Problem> Publisher::unrestored() const {
  const std::lock_guard lock(mutex_);
  std::vector<Problem> problems;
  problems.reserve(unrestored_.size());
  for (const EntryIndex index : unrestored_)
    problems.push_back({plan_.path_of(plan_.entries[index].from), lost_old_version});
  return problems;
}

Publisher::Indices Publisher::select(const std::function<bool(const Entry&)>& is_wanted) const {
  Indices indices;
  for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
    if (is_wanted(plan_.entries[index])) indices.push_back(index);
  }
  return indices;
}

void Publisher::run_one(EntryIndex index, const std::function<void(EntryIndex)>& step) const {
  manifest_.confirm_after_pause();
  try {
    step(index);
  } catch (const IoError& error) {
    throw IoError(error.code(), "publish", plan_.path_of(index));
  }
}

void Publisher::run_in_parallel(const Indices& indices, const std::function<void(EntryIndex)>& step) {
  target_.pool().for_each(indices.size(), [&](size_t i) { run_one(indices[i], step); });
}

void Publisher::run_in_order(const Indices& indices, Step step) {
  if (!indices.empty()) manifest_.confirm();
  for (const EntryIndex index : indices) run_one(index, [&](EntryIndex each) { (this->*step)(each); });
}

// A directory takes one change at a time, so each has one worker, and the fullest starts first.
void Publisher::run_by_directory(const Indices& indices, EntryLocation Entry::*location, Step step) {
  if (!indices.empty()) manifest_.confirm();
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
      target_.pool().pace();
    }
  });
}

void Publisher::sync_directories_of(const Indices& indices) {
  std::set<EntryIndex> directories;
  for (const EntryIndex index : indices) {
    const Entry& entry = plan_.entries[index];
    directories.insert(entry.slot.directory);
    if (entry.departs()) directories.insert(entry.from.directory);
    if (entry.arrives()) directories.insert(entry.to.directory);
  }
  run_in_parallel({directories.begin(), directories.end()}, [&](EntryIndex index) {
    if (const DirectoryRef directory = progress_.find(index)) directory->sync();
  });
}

Directory::Renamed Publisher::rename(const EntryLocation& from, const EntryLocation& to) {
  return progress_.open(from.directory)->rename(from.name, *progress_.open(to.directory), to.name);
}

void Publisher::make_link(EntryIndex index) {
  const Entry& entry = plan_.entries[index];
  const EntryLocation& source = progress_.location(entry.source);
  const DirectoryRef from = progress_.open(source.directory);
  const DirectoryRef to = progress_.open(entry.slot.directory);
  if (progress_.position(index) == Position::slot) to->unlink(entry.slot.name);  // It may be half a copy.
  progress_.place(index, Position::slot);
  if (from->link(source.name, *to, entry.slot.name)) return;
  from->copy(source.name, *to, entry.slot.name);
  if (const Entry& original = plan_.entries[entry.source]; original.has_attributes()) {
    apply_durably(progress_, plan_, index, original.details->set);
  }
  const std::lock_guard lock(mutex_);
  copied_.insert(index);
}

void Publisher::detach_one(EntryIndex index) {
  if (progress_.position(index) != Position::from) return;
  const Entry& entry = plan_.entries[index];
  const bool is_linked = entry.action == Action::replace &&
                         progress_.open(entry.from.directory)
                             ->link(entry.from.name, *progress_.open(entry.slot.directory), entry.slot.name);
  if (!is_linked) rename(entry.from, entry.slot);
  progress_.place(index, Position::slot);
}

void Publisher::undetach_one(EntryIndex index) {
  if (progress_.position(index) != Position::slot) return;
  const Entry& entry = plan_.entries[index];
  // Renaming one link of a file onto another does nothing.
  const bool is_spare =
      is_link(entry) ||
      (entry.action == Action::replace && progress_.open(entry.from.directory)->at(entry.from.name).exists());
  if (is_spare) {
    progress_.open(entry.slot.directory)->unlink(entry.slot.name);
  } else {
    rename(entry.slot, entry.from);
  }
  progress_.place(index, Position::from);
}

void Publisher::attach_one(EntryIndex index) {
  if (progress_.position(index) == Position::to) return;
  const Entry& entry = plan_.entries[index];
  if (rename(entry.slot, entry.to) == Directory::Renamed::presumed && !progress_.has_arrived(index))
    throw DataLoss({Problem{plan_.path_of(index), lost_new_version}});
  progress_.place(index, Position::to);
}

void Publisher::unattach_one(EntryIndex index) {
  if (progress_.position(index) != Position::to) return;
  if (const EntryIndex old = progress_.displaced_by(index); progress_.position(old) == Position::lost) {
    const std::lock_guard lock(mutex_);
    unrestored_.insert(old);
    return;
  }
  try {
    rename(plan_.entries[index].to, plan_.entries[index].slot);
  } catch (const IoError& error) {
    if (error.code() != ENOENT) throw;  // Somebody has removed it since, and the rest can still be undone.
  }
  progress_.place(index, Position::slot);
}

void Publisher::restore_attributes(EntryIndex index) {
  try {
    apply_durably(progress_, plan_, index, plan_.entries[index].details->restore);
  } catch (const IoError& error) {
    if (error.code() != ENOENT) throw;  // As in unattach_one().
  }
}

// A directory's times, and a mode that would shut the commit out, wait until its slots are deleted.
void Publisher::set_attributes(EntryIndex index) {
  AttributeChange change = plan_.entries[index].details->set;
  if (plan_.entries[index].is_directory()) {
    change.accessed = change.modified = std::nullopt;
    if (change.permissions) *change.permissions |= S_IRWXU;
  }
  apply_durably(progress_, plan_, index, change);
}

}  // namespace canny
