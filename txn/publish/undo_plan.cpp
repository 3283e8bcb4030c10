#include "txn/publish/undo_plan.hpp"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "txn/base/names.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

void fit_patch(Patch& patch, const Attributes& now) {
  if (patch.is_append) patch.shift = now.size - patch.old_size;
  patch.old_size = now.size;
  if (patch.is_append) return;
  patch.is_undo_sized = true;
  for (const std::vector<Extent>* extents : {&patch.written, &patch.erased}) {
    for (const Extent extent : *extents) {
      if (extent.offset < now.size)
        patch.saved.push_back({extent.offset, std::min(extent.end(), now.size) - extent.offset});
    }
  }
  if (patch.size < now.size) patch.saved.push_back({patch.size, now.size - patch.size});
}

void plan_restoring(EntryDetails& details, const Attributes& now) {
  AttributeChange& set = details.set;
  AttributeChange& restore = details.restore;
  const bool is_mine = now.uid == ::geteuid() || ::geteuid() == 0;
  if (details.patch && details.patch->shift != 0 && set.modified)
    set.modified = std::max(*set.modified, now.modified);
  // The mode is opened up for the work, and a write may clear bits of it. A crash must leave neither so.
  if (is_mine && (details.patch || details.widened) && !set.permissions) set.permissions = now.permissions();
  if (!is_mine) set.permissions.reset();

  if (is_mine && (set.permissions || set.uid || set.gid || !set.xattrs.empty()))
    restore.permissions = now.permissions();
  if (set.uid) restore.uid = now.uid;
  if (set.gid) restore.gid = now.gid;
  if (set.accessed && is_mine) restore.accessed = now.accessed;
  if ((set.modified || details.patch) && is_mine) restore.modified = now.modified;
}

void plan_restoring_xattrs(PlanProgress& progress, Entry& entry) {
  const DirectoryRef parent = progress.open(entry.from.directory);
  const Xattrs before = parent->at(entry.from.name.empty() ? "." : entry.from.name).xattrs();
  for (const auto& [key, value] : entry.details->set.xattrs) {
    entry.details->restore.xattrs[key] = before.contains(key) ? std::optional(before.at(key)) : std::nullopt;
  }
}

bool shuts_out_commit(const Attributes& directory) {
  return directory.uid == ::geteuid() && directory.uid != 0 && (directory.mode & S_IRWXU) != S_IRWXU;
}

// The directories that the commit must be able to write to. One that changes parents has its `..` rewritten.
std::vector<bool> directories_worked_in(const Plan& plan) {
  std::vector<bool> is_worked_in(plan.entries.size());
  for (size_t index = 0; index < plan.entries.size(); ++index) {
    const Entry& entry = plan.entries[index];
    if (entry.departs()) is_worked_in[entry.from.directory] = true;
    if (entry.arrives()) is_worked_in[entry.to.directory] = true;
    if (entry.action == Action::move && entry.is_directory()) is_worked_in[index] = true;
  }
  return is_worked_in;
}

// On a shared stage directories have the job's own modes, which may forbid moving them, or entries out of
// them.
void plan_widening_of_staged(OpenTarget& target, Plan& plan, PlanProgress& progress) {
  std::set<EntryIndex> moved_or_emptied;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    const Entry& entry = plan.entries[index];
    if (entry.action != Action::add || plan.entries[entry.slot.directory].action != Action::discard) continue;
    moved_or_emptied.insert(entry.slot.directory);
    if (entry.is_directory()) moved_or_emptied.insert(index);
  }
  const std::vector indices(moved_or_emptied.begin(), moved_or_emptied.end());
  target.pool().for_each(indices.size(), [&](size_t i) {
    Entry& entry = plan.entries[indices[i]];
    Attributes now;
    retry_transient(target.options(), [&] {
      now = progress.open(entry.slot.directory)->at(entry.slot.name).stat(Freshness::fresh);
    });
    if (!shuts_out_commit(now)) return;
    EntryDetails& details = entry.detail();
    details.widened = now.permissions() | S_IRWXU;
    details.restore.permissions = now.permissions();
    if (entry.arrives() && !details.set.permissions) details.set.permissions = now.permissions();
  });
}

// Recovery must not take a directory that somebody has made since for the new one, and then delete the old
// one. An inode number would not tell them apart, since file systems reuse it at once.
void sample_new_directories(OpenTarget& target, Plan& plan, PlanProgress& progress) {
  constexpr size_t sample_size = 8;
  std::vector<EntryIndex> replacements;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    const Entry& entry = plan.entries[index];
    if (entry.action == Action::add && entry.is_directory() && progress.displaced_by(index) != 0)
      replacements.push_back(index);
  }
  target.pool().for_each(replacements.size(), [&](size_t i) {
    std::vector<std::string> names;
    retry_transient(target.options(), [&] {
      names =
          fresh_listing(*progress.open(replacements[i]), {}, SIZE_MAX).value_or(std::vector<std::string>{});
    });
    std::erase_if(names, is_hidden);
    names.resize(std::min(names.size(), sample_size));
    if (!names.empty()) plan.entries[replacements[i]].detail().sample_names = std::move(names);
  });
}

}  // namespace

void plan_undo(OpenTarget& target, Plan& plan, PlanProgress& progress, const TargetStatCache& stat_cache) {
  const std::vector<bool> is_worked_in = directories_worked_in(plan);
  std::vector<EntryIndex> with_xattrs;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    Entry& entry = plan.entries[index];
    if (entry.action == Action::replace) entry.detail();  // Recovery needs its inode number.
    const bool is_old = entry.action == Action::keep || entry.departs() || entry.action == Action::covered;
    if (!is_old || (!entry.details && !is_worked_in[index])) continue;
    const Attributes* now = stat_cache.directory(index) != nullptr ? stat_cache.directory(index)
                                                                   : stat_cache.attributes(entry.from);
    if (is_worked_in[index] && shuts_out_commit(*now)) entry.detail().widened = now->permissions() | S_IRWXU;
    if (!entry.details) continue;
    if (entry.details->patch) fit_patch(*entry.details->patch, *now);
    plan_restoring(*entry.details, *now);
    if (!entry.is_directory()) entry.details->checked = {now->inode_number, {now->modified, now->changed}};
    if (!entry.details->set.xattrs.empty()) with_xattrs.push_back(index);
  }
  target.pool().for_each(with_xattrs.size(), [&](size_t i) {
    retry_transient(target.options(), [&] { plan_restoring_xattrs(progress, plan.entries[with_xattrs[i]]); });
  });
  plan_widening_of_staged(target, plan, progress);
  sample_new_directories(target, plan, progress);
}

std::vector<TimeChange> times_after_undo(OpenTarget& target, const Plan& plan, PlanProgress& progress) {
  std::vector<const Entry*> files;
  for (const Entry& entry : plan.entries) {
    if (entry.details && entry.details->checked) files.push_back(&entry);
  }
  std::vector<TimeChange> changes(files.size());
  target.pool().for_each(files.size(), [&](size_t i) {
    const Entry& entry = *files[i];
    std::optional<Attributes> now;
    retry_transient(target.options(), [&] {
      if (const DirectoryRef parent = progress.find(entry.from.directory))
        now = fresh_attributes(*parent, entry.from.name);
    });
    TimeChange& change = changes[i] = *entry.details->checked;
    change.after = change.before;
    if (!now || now->inode_number != change.inode_number) return;
    change.after.changed = now->changed;
    // Wherever the undo could put the modification time back, a different one is somebody else's doing.
    const bool was_written = entry.patch() != nullptr || entry.details->set.modified;
    if (was_written && !entry.details->restore.modified) change.after.modified = now->modified;
  });
  return changes;
}

}  // namespace canny
