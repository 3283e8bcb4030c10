#include "stagers/directory/close_order.hpp"

#include <algorithm>
#include <unordered_map>

namespace canny::directory {
namespace {

// Maps the id of a directory to the newest file below it whose close the watcher may have missed.
using NewestUnseen = std::unordered_map<InodeId, const MirrorEntry*>;

// The job may have opened a seeded file for writing, and left it as it was.
bool is_output(const MirrorEntry& entry) {
  return entry.seen.is_file() && (!entry.seeded || entry.seeded->is_edited);
}

NewestUnseen find_newest_unseen(const Mirror& mirror, const Watcher& watcher) {
  NewestUnseen newest;
  for (const auto& [id, file] : mirror.entries()) {
    if (!is_output(file)) continue;
    const MirrorEntry* above = file.names.front().directory;
    if (watcher.has_watched_since(InodeKey::of(above->seen), file.seen.changed)) continue;
    for (; above != nullptr; above = above->names.empty() ? nullptr : above->names.front().directory) {
      const MirrorEntry*& known = newest[above->id];
      if (known != nullptr && known->seen.changed >= file.seen.changed) break;
      known = &file;
    }
  }
  return newest;
}

const MirrorEntry* newest_below(InodeId directory, const NewestUnseen& newest) {
  const auto found = newest.find(directory);
  return found != newest.end() ? found->second : nullptr;
}

// Returns null if the file no longer exists.
const MirrorEntry* file_of(const CloseEvent& event, const Mirror& mirror, const NewestUnseen& newest) {
  const MirrorEntry* directory = mirror.find(event.directory);
  if (directory == nullptr || !directory->children.contains(event.name)) return nullptr;
  const MirrorEntry* entry = directory->children.at(event.name).entry;
  if (event.is_new_directory) return newest_below(entry->id, newest);
  return is_output(*entry) ? entry : nullptr;
}

}  // namespace

// More than the very last close is noted, because that file may be a temporary one.
void feed_close_order(Workspace& workspace, const Mirror& mirror, const Watcher& watcher) {
  const auto note_close = [&](const MirrorEntry& file, Timestamp time) {
    workspace.open(file.id, Access::read).note_close_at(time);
  };
  const NewestUnseen newest = find_newest_unseen(mirror, watcher);
  Timestamp last_close;
  for (const CloseEvent& event : watcher.closes()) {
    const MirrorEntry* file = file_of(event, mirror, newest);
    if (file == nullptr) continue;
    last_close = std::max(event.not_before, file->seen.changed);
    note_close(*file, last_close);
  }
  const MirrorEntry* unseen = newest_below(root_inode, newest);
  if (unseen != nullptr && unseen->seen.changed > last_close) note_close(*unseen, unseen->seen.changed);
}

}  // namespace canny::directory
