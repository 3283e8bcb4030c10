#include "txn/publish/undo_plan.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "txn/base/attributes.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/uncached_reads.hpp"
#include "txn/storage/directory_cache.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

// Adapts a patch to the file's current size, and finds the extents that must be saved for an undo.
void fit_patch_to_file(Patch& patch, const Attributes& now) {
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

// Records the current value of each attribute that the commit will change, so that an undo can restore it.
void plan_attribute_undo(EntryDetails& details, const Attributes& now) {
  AttributeChange& set = details.new_attributes;
  AttributeChange& undo = details.undo_attributes;
  const bool is_mine = now.uid == ::geteuid() || ::geteuid() == 0;
  if (details.patch && details.patch->shift != 0 && set.modified)
    set.modified = std::max(*set.modified, now.modified);
  // The commit may add permissions for its own work, and a write may clear the set-ID bits. So the plan sets
  // the mode explicitly, which also corrects it after a crash.
  if (is_mine && (details.patch || details.temporary_permissions) && !set.permissions)
    set.permissions = now.permissions();
  if (!is_mine) set.permissions.reset();

  if (is_mine && (set.permissions || set.uid || set.gid || !set.xattrs.empty()))
    undo.permissions = now.permissions();
  if (set.uid) undo.uid = now.uid;
  if (set.gid) undo.gid = now.gid;
  if (set.accessed && is_mine) undo.accessed = now.accessed;
  if ((set.modified || details.patch) && is_mine) undo.modified = now.modified;
}

void plan_xattr_undo(PlanProgress& progress, PlanEntry& entry) {
  const DirectoryRef parent = progress.open(entry.from.directory);
  const Xattrs before = parent->at(entry.from.name.empty() ? "." : entry.from.name).xattrs();
  for (const auto& [key, value] : entry.details->new_attributes.xattrs) {
    entry.details->undo_attributes.xattrs[key] =
        before.contains(key) ? std::optional(before.at(key)) : std::nullopt;
  }
}

// Returns true if the user owns the directory, but its mode denies the access that the commit needs.
bool denies_owner_access(const Attributes& directory) {
  return directory.uid == ::geteuid() && directory.uid != 0 && (directory.mode & S_IRWXU) != S_IRWXU;
}

// Returns for each entry whether it is a directory that the commit must write to. That includes a moved
// directory, and one that is kept, because a move to another parent rewrites its `..` entry.
std::vector<bool> directories_written(const Plan& plan) {
  std::vector<bool> is_written(plan.entries.size());
  for (size_t index = 0; index < plan.entries.size(); ++index) {
    const PlanEntry& entry = plan.entries[index];
    if (entry.leaves_old_name()) is_written[entry.from.directory] = true;
    if (entry.gets_new_name()) is_written[entry.to.directory] = true;
    const bool is_moved =
        entry.action == PlanAction::move || (entry.is_old_version() && plan.keep_until != 0);
    if (is_moved && entry.is_directory()) is_written[index] = true;
  }
  return is_written;
}

// The directories in a shared directory have the modes that the job gave them. Such a mode may forbid moving
// the directory, or moving entries out of it.
void plan_temporary_permissions_of_staged(OpenTarget& target, Plan& plan, PlanProgress& progress) {
  std::set<EntryIndex> moved_or_emptied;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    const PlanEntry& entry = plan.entries[index];
    if (entry.action != PlanAction::add || plan.entries[entry.slot.directory].action != PlanAction::discard)
      continue;
    moved_or_emptied.insert(entry.slot.directory);
    if (entry.is_directory()) moved_or_emptied.insert(index);
  }
  const std::vector indices(moved_or_emptied.begin(), moved_or_emptied.end());
  target.pool().for_each(indices.size(), [&](size_t i) {
    PlanEntry& entry = plan.entries[indices[i]];
    Attributes now;
    retry_transient(target.options(), [&] {
      now = progress.open(entry.slot.directory)->at(entry.slot.name).stat(Freshness::fresh);
    });
    if (!denies_owner_access(now)) return;
    EntryDetails& details = entry.mutable_details();
    details.temporary_permissions = now.permissions() | S_IRWXU;
    details.undo_attributes.permissions = now.permissions();
    if (entry.gets_new_name() && !details.new_attributes.permissions)
      details.new_attributes.permissions = now.permissions();
  });
}

// Records a few names from each new directory that replaces an old entry. Otherwise recovery could mistake a
// directory that another process has created since for the new one, and then delete the old version. The
// inode number cannot tell the two apart, because file systems reuse inode numbers immediately.
void sample_new_directories(OpenTarget& target, Plan& plan, PlanProgress& progress) {
  constexpr size_t sample_size = 8;
  std::vector<EntryIndex> replacements;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    const PlanEntry& entry = plan.entries[index];
    if (entry.action == PlanAction::add && entry.is_directory() && progress.displaced_by(index) != 0)
      replacements.push_back(index);
  }
  target.pool().for_each(replacements.size(), [&](size_t i) {
    std::vector<std::string> names;
    retry_transient(target.options(), [&] {
      names =
          fresh_listing(*progress.open(replacements[i]), {}, SIZE_MAX).value_or(std::vector<std::string>{});
    });
    std::erase_if(names, is_hidden_name);
    names.resize(std::min(names.size(), sample_size));
    if (!names.empty()) plan.entries[replacements[i]].mutable_details().sample_names = std::move(names);
  });
}

// Other programs can reach an entry as soon as it has its name. So only now is it certain what the commit
// publishes.
void note_attributes_before_commit(OpenTarget& target, Plan& plan, PlanProgress& progress) {
  const std::vector<bool> remains = plan.remaining();
  target.pool().for_each(plan.entries.size(), [&](size_t index) {
    PlanEntry& entry = plan.entries[index];
    const bool is_only_on_the_way = entry.action == PlanAction::keep && entry.is_directory();
    if (!remains[index] || is_only_on_the_way || entry.action == PlanAction::link) return;
    const EntryLocation& location = entry.initial_location();
    retry_transient(target.options(), [&] {
      if (const DirectoryRef parent = progress.find(location.directory))
        entry.mutable_details().before_commit = parent->at(location.name).find(Freshness::fresh);
    });
  });
}

}  // namespace

void plan_undo(OpenTarget& target, Plan& plan, PlanProgress& progress, const TargetStatCache& stat_cache) {
  const std::vector<bool> is_written = directories_written(plan);
  std::vector<EntryIndex> with_xattrs;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    PlanEntry& entry = plan.entries[index];
    // Recovery needs the old file's inode number.
    if (entry.action == PlanAction::replace) entry.mutable_details();
    const bool is_old = entry.action == PlanAction::keep || entry.leaves_old_name() ||
                        entry.action == PlanAction::remove_with_parent;
    if (!is_old || (!entry.details && !is_written[index])) continue;
    const Attributes* now = stat_cache.directory(index) != nullptr ? stat_cache.directory(index)
                                                                   : stat_cache.attributes(entry.from);
    if (is_written[index] && denies_owner_access(*now))
      entry.mutable_details().temporary_permissions = now->permissions() | S_IRWXU;
    if (!entry.details) continue;
    if (entry.details->patch) fit_patch_to_file(*entry.details->patch, *now);
    plan_attribute_undo(*entry.details, *now);
    if (!entry.is_directory())
      entry.details->checked_times = {now->inode_number, {now->modified, now->changed}};
    if (!entry.details->new_attributes.xattrs.empty()) with_xattrs.push_back(index);
  }
  target.pool().for_each(with_xattrs.size(), [&](size_t i) {
    retry_transient(target.options(), [&] { plan_xattr_undo(progress, plan.entries[with_xattrs[i]]); });
  });
  plan_temporary_permissions_of_staged(target, plan, progress);
  sample_new_directories(target, plan, progress);
  if (plan.keep_until != 0) note_attributes_before_commit(target, plan, progress);
}

std::vector<TimeChange> times_after_undo(OpenTarget& target, const Plan& plan, PlanProgress& progress) {
  std::vector<const PlanEntry*> files;
  for (const PlanEntry& entry : plan.entries) {
    if (entry.details && entry.details->checked_times) files.push_back(&entry);
  }
  std::vector<TimeChange> changes(files.size());
  target.pool().for_each(files.size(), [&](size_t i) {
    const PlanEntry& entry = *files[i];
    std::optional<Attributes> now;
    retry_transient(target.options(), [&] {
      if (const DirectoryRef parent = progress.find(entry.from.directory))
        now = fresh_attributes(*parent, entry.from.name);
    });
    TimeChange& change = changes[i];
    change = *entry.details->checked_times;
    change.after = change.before;
    if (!now || now->inode_number != change.inode_number) return;
    change.after.changed = now->changed;
    // If the undo was able to restore the mtime, a different mtime must come from another process. So the new
    // mtime is recorded only if the undo could not restore it.
    const bool was_written = entry.patch() != nullptr || entry.details->new_attributes.modified;
    if (was_written && !entry.details->undo_attributes.modified) change.after.modified = now->modified;
  });
  return changes;
}

}  // namespace canny
