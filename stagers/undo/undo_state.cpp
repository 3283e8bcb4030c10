#include "stagers/undo/undo_state.hpp"

#include <unistd.h>

#include <utility>

namespace canny {
namespace {

bool settles(OnConflict policy, ConflictRemedy remedy) {
  switch (policy) {
    case OnConflict::mine: return remedy == ConflictRemedy::any;
    case OnConflict::theirs: return remedy != ConflictRemedy::none;
    case OnConflict::both: return remedy == ConflictRemedy::any || remedy == ConflictRemedy::theirs_or_both;
    case OnConflict::fail: break;
  }
  return false;
}

}  // namespace

std::optional<InodeInfo> UndoState::find(InodeId directory, const std::string& name) {
  if (directory == no_inode) return std::nullopt;
  const std::optional<InodeInfo> found = workspace.lookup(directory, name, Workspace::Pin::yes);
  return found ? std::optional(with_final_mode(*found)) : std::nullopt;
}

InodeInfo UndoState::with_final_mode(InodeInfo info) const {
  if (const auto mode = final_modes_.find(info.id); mode != final_modes_.end())
    info.attributes.mode = S_IFDIR | mode->second;
  return info;
}

// Inode numbers are not compared, because the undo of a later patch may have replaced the file. Only the
// ctime shows a new ACL, or a write after which the mtime was set back. But each new or removed link changes
// it too.
bool UndoState::is_as_published(const InodeInfo& now, const PublishedEntry* published,
                                const KeptInterval& interval) const {
  if (published == nullptr || published->is_doubtful) return false;
  const Attributes& then = published->attributes;
  const Attributes& is = now.attributes;
  if (is.mode != then.mode || is.uid != then.uid || is.gid != then.gid) return false;
  if (is.is_directory()) return true;
  const bool knows_change_time =
      interval.can_trust_change_times && !distrusted_.contains(now.id) && is.links == 1 && then.links == 1;
  return is.size == then.size && (is.modified == then.modified || untimed_.contains(now.id)) &&
         (!knows_change_time || is.changed == then.changed);
}

bool UndoState::may_overwrite(const std::string& path, const std::string& reason, ConflictRemedy remedy) {
  if (!settles(options.on_conflict, remedy)) {
    conflicts_.try_emplace(path, reason);
    result_.remedy = common_remedy(result_.remedy, remedy);
    return false;
  }
  if (options.on_conflict == OnConflict::mine) return true;
  skipped_.try_emplace(path, reason);
  return false;
}

void UndoState::note_conflict_copy(const std::string& path, ConflictCopy copy) {
  result_.report.conflict_copies.insert_or_assign(path, std::move(copy));
}

void UndoState::note_change(const std::string& path, OutputKind kind, const Attributes& attributes) {
  const auto earlier = changes_.find(path);
  if (earlier != changes_.end() && earlier->second.kind == OutputKind::added) {
    if (kind == OutputKind::removed) changes_.erase(earlier);
    return;
  }
  if (earlier != changes_.end() && kind != OutputKind::removed) kind = OutputKind::changed;
  changes_[path] = {path, kind, attributes.type(), attributes.is_file() ? attributes.size : 0, true};
}

void UndoState::make_writable(InodeId directory) {
  const Attributes now = workspace.stat(directory).attributes;
  if (now.uid != ::geteuid() || (now.mode & S_IRWXU) == S_IRWXU) return;
  final_modes_.try_emplace(directory, now.permissions());
  workspace.set_attributes(directory, {.permissions = now.permissions() | S_IRWXU});
}

void UndoState::rename(InodeId directory, const std::string& name, InodeId new_directory,
                       const std::string& new_name) {
  make_writable(directory);
  make_writable(new_directory);
  workspace.rename(directory, name, new_directory, new_name, RenameMode::no_replace);
}

void UndoState::remove(InodeId directory, const std::string& name, const InodeInfo& entry) {
  make_writable(directory);
  if (entry.attributes.is_directory()) {
    workspace.remove_directory(directory, name);
  } else {
    workspace.unlink(directory, name);
  }
}

void UndoState::remove_tree(InodeId directory, const std::string& name, const InodeInfo& entry) {
  if (!entry.attributes.is_directory()) return remove(directory, name, entry);
  make_writable(directory);
  workspace.remove_tree(directory, name);
}

void UndoState::set_attributes(InodeId id, const AttributeChange& change) {
  if (change.permissions) final_modes_.erase(id);
  workspace.set_attributes(id, change);
}

void UndoState::restore_time(InodeId directory, Timestamp time, bool is_unchanged) {
  const auto [found, is_first] = final_times_.try_emplace(directory);
  if (is_first ? is_unchanged : found->second.has_value()) found->second = time;
}

UndoResult UndoState::finish() {
  for (const auto& [id, permissions] : final_modes_) {
    if (workspace.stat(id).attributes.links > 0) workspace.set_attributes(id, {.permissions = permissions});
  }
  for (const auto& [id, time] : final_times_) {
    const Attributes now = workspace.stat(id).attributes;
    const bool may_set_time = now.uid == ::geteuid() || ::geteuid() == 0;
    if (time && now.links > 0 && may_set_time && now.modified != *time)
      workspace.set_attributes(id, {.modified = time});
  }
  for (const auto& [path, change] : changes_) result_.changes.push_back(change);
  for (const auto& [path, reason] : conflicts_) result_.conflicts.push_back({path, reason});
  for (const auto& [path, reason] : skipped_) {
    if (!result_.report.conflict_copies.contains(path)) result_.report.skipped.push_back({path, reason});
  }
  return std::move(result_);
}

}  // namespace canny
