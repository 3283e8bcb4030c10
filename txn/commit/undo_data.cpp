#include "txn/commit/undo_data.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "txn/work/retry.hpp"

namespace canny {
namespace {

std::string undo_name(EntryIndex index) { return "undo-" + std::to_string(index); }

File open_entry(Layout& layout, const Spot& spot, int flags) {
  return layout.open(spot.directory)->open_own_file(spot.name, flags);
}

void fit_patch(Patch& patch, const Attributes& now) {
  if (patch.is_append) patch.shift = now.size - patch.old_size;
  patch.old_size = now.size;
  if (patch.is_append) return;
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

}  // namespace

void plan_undo(Site& site, Plan& plan, Layout& layout, const Facts& facts) {
  const std::vector<bool> is_worked_in = directories_worked_in(plan);
  std::vector<EntryIndex> with_xattrs;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    Entry& entry = plan.entries[index];
    const bool is_old = entry.action == Action::keep || entry.departs() || entry.action == Action::covered;
    if (!is_old || (!entry.details && !is_worked_in[index])) continue;
    const Attributes* now =
        facts.directory(index) != nullptr ? facts.directory(index) : facts.attributes(entry.from);
    if (is_worked_in[index] && now->uid == ::geteuid() && now->uid != 0 && (now->mode & S_IRWXU) != S_IRWXU) {
      entry.detail().widened = now->permissions() | S_IRWXU;
    }
    if (!entry.details) continue;
    if (entry.details->patch) fit_patch(*entry.details->patch, *now);
    plan_restoring(*entry.details, *now);
    if (!entry.details->set.xattrs.empty()) with_xattrs.push_back(index);
  }
  site.pool().for_each(with_xattrs.size(), [&](size_t i) {
    Entry& entry = plan.entries[with_xattrs[i]];
    persist(site.target(), [&] {
      const SharedDirectory parent = layout.open(entry.from.directory);
      const Inode inode = parent->at(with_xattrs[i] == 0 ? "." : entry.from.name);
      const Xattrs before = inode.xattrs();
      for (const auto& [key, value] : entry.details->set.xattrs) {
        entry.details->restore.xattrs[key] =
            before.contains(key) ? std::optional(before.at(key)) : std::nullopt;
      }
    });
  });
}

void save_undo_data(Site& site, const Manifest& manifest, const Plan& plan) {
  std::vector<EntryIndex> patched;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    if (const Patch* patch = plan.entries[index].patch(); patch != nullptr && !patch->saved.empty())
      patched.push_back(index);
  }
  if (patched.empty()) return;
  Layout layout(site, plan);
  site.pool().for_each(patched.size(), [&](size_t i) {
    const Entry& entry = plan.entries[patched[i]];
    persist(site.target(), [&] {
      const File original = open_entry(layout, entry.from, O_RDONLY);
      File saved = manifest.directory().open_file(undo_name(patched[i]), O_WRONLY | O_CREAT | O_TRUNC,
                                                  S_IRUSR | S_IWUSR);
      for (const Extent extent : entry.patch()->saved) saved.copy_from(original, extent, extent.offset);
      saved.sync();
      saved.close();
    });
  });
  persist(site.target(), [&] { manifest.directory().sync(); });
}

void apply_patch(const Plan& plan, Layout& layout, EntryIndex index) {
  const Patch& patch = *plan.entries[index].patch();
  File file = open_entry(layout, layout.spot(index), O_WRONLY);
  uint64_t size = patch.old_size;
  for (const Extent extent : patch.erased) {
    // Cutting makes a true hole even where punching cannot.
    const bool is_tail = extent.end() >= std::min(patch.size, patch.old_size);
    is_tail ? file.truncate(size = extent.offset) : file.erase(extent);
  }
  if (!patch.written.empty()) {
    const File data = open_entry(layout, patch.data, O_RDONLY);
    for (const Extent extent : patch.written) file.overwrite_from(data, extent, extent.offset + patch.shift);
    size = std::max(size, patch.written.back().end() + patch.shift);
  }
  if (size != patch.size + patch.shift) file.truncate(patch.size + patch.shift);
  file.sync();
  file.close();
}

void revert_patch(const Manifest& manifest, const Plan& plan, Layout& layout, EntryIndex index) {
  const Patch& patch = *plan.entries[index].patch();
  File file = open_entry(layout, layout.spot(index), O_WRONLY);
  file.truncate(patch.old_size);
  if (!patch.saved.empty()) {
    const File saved = manifest.directory().open_file(undo_name(index), O_RDONLY);
    for (const Extent extent : patch.saved) {
      uint64_t restored = extent.offset;
      const uint64_t end = std::clamp(saved.inode().stat().size, extent.offset, extent.end());
      for (const Extent data : saved.data_within({extent.offset, end - extent.offset})) {
        if (restored < data.offset) file.erase({restored, data.offset - restored});
        file.overwrite_from(saved, data, data.offset);
        restored = data.end();
      }
      if (restored < extent.end()) file.erase({restored, extent.end() - restored});
    }
  }
  file.sync();
  file.close();
}

}  // namespace canny
