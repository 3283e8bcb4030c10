#include "stagers/common/placer.hpp"

#include <cerrno>

#include "txn/base/error.hpp"

namespace canny {
namespace {

NewInode creation_of(const NewEntry& entry) {
  // Set-id bits come with the owner, or a file would for a moment be set-id to the wrong one.
  return {entry.mode & ~uint32_t{S_ISUID | S_ISGID}, entry.umask.value_or(0), entry.device, entry.link_text};
}

uint32_t permissions_for(const NewEntry& entry, const Attributes& now) {
  // A directory keeps its setgid bit, through which the destination hands down its group.
  const uint32_t kept = now.is_directory() ? now.mode & S_ISGID : 0;
  return (entry.mode & ALLPERMS & ~entry.umask.value_or(0)) | kept;
}

// What a node that was just made from the entry still lacks.
AttributeChange difference(const NewEntry& entry, const Attributes& now) {
  AttributeChange change = entry.attributes;
  if (change.uid == now.uid) change.uid.reset();
  if (change.gid == now.gid) change.gid.reset();
  const uint32_t permissions = permissions_for(entry, now);
  if (!entry.umask && !now.is_symlink() && permissions != now.permissions()) change.permissions = permissions;
  return change;
}

}  // namespace

Place Placer::find(InodeId directory, std::string_view name) const {
  return {directory, name, sink_.lookup(directory, name)};
}

std::string Placer::path_of(const Place& place) const { return sink_.path_in(place.directory, place.name); }

InodeId Placer::make_path(const std::vector<std::string>& names) {
  InodeId directory = root_inode;
  for (const std::string& name : names) directory = implied_directory(find(directory, name));
  return directory;
}

InodeId Placer::implied_directory(const Place& place) {
  if (!place.occupant) return sink_.make(place.directory, place.name, {S_IFDIR | ACCESSPERMS, umask_}).id;
  if (!place.has_directory()) throw IoError(ENOTDIR, "enter", path_of(place));
  return place.occupant->id;
}

InodeId Placer::directory(const Place& place, const NewEntry& entry) {
  if (place.has_directory()) {
    describe(*place.occupant, entry);
    return place.occupant->id;
  }
  vacate(place);
  const InodeInfo made = sink_.make(place.directory, place.name, creation_of(entry));
  postponed_[made.id] = difference(entry, made.attributes);
  return made.id;
}

void Placer::describe(const InodeInfo& directory, const NewEntry& entry) {
  const Attributes& now = directory.attributes;
  if (!directory.is_new && user_ != 0 && now.uid != user_) return;
  unlock(directory);
  AttributeChange& postponed = postponed_[directory.id];
  const uint32_t permissions = permissions_for(entry, now);
  const bool mode_differs = postponed.permissions || permissions != now.permissions();
  postponed = difference(entry, now);
  if (mode_differs) postponed.permissions = permissions;
}

void Placer::unlock(const InodeInfo& directory) {
  const uint32_t permissions = directory.attributes.permissions();
  if (directory.is_new || user_ == 0 || directory.attributes.uid != user_) return;
  if ((permissions & S_IRWXU) == S_IRWXU) return;
  sink_.set_attributes(directory.id, {.permissions = permissions | S_IRWXU});
  postponed_[directory.id].permissions = permissions;
}

InodeId Placer::file(const Place& place, const NewEntry& entry, const Fill& fill) {
  vacate(place);
  const NewFile file = sink_.create(place.directory, place.name, creation_of(entry));
  complete(file, entry, fill);
  return file.id;
}

void Placer::refill(InodeId id, const NewEntry& entry, const Fill& fill) {
  complete(sink_.rewrite(id), entry, fill);
}

InodeId Placer::special(const Place& place, const NewEntry& entry) {
  vacate(place);
  const InodeInfo made = sink_.make(place.directory, place.name, creation_of(entry));
  const AttributeChange change = difference(entry, made.attributes);
  if (!change.empty()) sink_.set_attributes(made.id, change);
  return made.id;
}

void Placer::link(const Place& place, InodeId id) {
  if (place.occupant && place.occupant->id == id) return;
  vacate(place);
  sink_.link(id, place.directory, place.name);
}

void Placer::finish() {
  for (const auto& [id, change] : postponed_) {
    if (!change.empty()) sink_.set_attributes(id, change);
  }
  postponed_.clear();
}

void Placer::vacate(const Place& place) {
  if (!place.occupant) return;
  sink_.remove(place.directory, place.name, *place.occupant);
  postponed_.erase(place.occupant->id);
}

void Placer::complete(const NewFile& file, const NewEntry& entry, const Fill& fill) {
  fill(file);
  const AttributeChange change = difference(entry, sink_.stat(file.id).attributes);
  if (!change.empty()) sink_.set_attributes(file.id, change);
}

}  // namespace canny
