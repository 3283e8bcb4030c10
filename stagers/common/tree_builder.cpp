#include "stagers/common/tree_builder.hpp"

#include <cerrno>

#include "txn/base/error.hpp"

namespace canny {
namespace {

NewInode new_inode_for(const EntrySpec& entry) {
  // The set-id bits are set later, together with the owner. Otherwise the file would be set-id to the wrong
  // user for a moment.
  return {entry.mode & ~uint32_t{S_ISUID | S_ISGID}, entry.umask.value_or(0), entry.device, entry.link_text};
}

uint32_t permissions_for(const EntrySpec& entry, const Attributes& current) {
  // A directory keeps its setgid bit, so that new entries still inherit the destination's group.
  const uint32_t kept = current.is_directory() ? current.mode & S_ISGID : 0;
  return (entry.mode & ALLPERMS & ~entry.umask.value_or(0)) | kept;
}

// Returns the attributes that must still be set on an inode that has just been created for the entry.
AttributeChange missing_attributes(const EntrySpec& entry, const Attributes& current) {
  AttributeChange change = entry.attributes;
  if (change.uid == current.uid) change.uid.reset();
  if (change.gid == current.gid) change.gid.reset();
  const uint32_t permissions = permissions_for(entry, current);
  if (!entry.umask && !current.is_symlink() && permissions != current.permissions())
    change.permissions = permissions;
  return change;
}

}  // namespace

TreeLocation TreeBuilder::lookup(InodeId directory, std::string_view name) const {
  return {directory, name, sink_.lookup(directory, name)};
}

std::string TreeBuilder::path_of(const TreeLocation& location) const {
  return sink_.path_in(location.directory, location.name);
}

InodeId TreeBuilder::make_path(const std::vector<std::string>& names) {
  InodeId directory = root_inode;
  for (const std::string& name : names) directory = find_or_make_directory(lookup(directory, name));
  return directory;
}

InodeId TreeBuilder::find_or_make_directory(const TreeLocation& location) {
  if (!location.existing)
    return sink_.make(location.directory, location.name, {S_IFDIR | ACCESSPERMS, umask_}).id;
  if (!location.has_directory()) throw IoError(ENOTDIR, "enter", path_of(location));
  return location.existing->id;
}

InodeId TreeBuilder::add_directory(const TreeLocation& location, const EntrySpec& entry) {
  if (location.has_directory()) {
    defer_directory_attributes(*location.existing, entry);
    return location.existing->id;
  }
  remove_existing(location);
  const InodeInfo made = sink_.make(location.directory, location.name, new_inode_for(entry));
  deferred_attributes_[made.id] = missing_attributes(entry, made.attributes);
  return made.id;
}

void TreeBuilder::defer_directory_attributes(const InodeInfo& directory, const EntrySpec& entry) {
  const Attributes& current = directory.attributes;
  if (!directory.is_new && user_ != 0 && current.uid != user_) return;
  make_writable(directory);
  AttributeChange& deferred = deferred_attributes_[directory.id];
  const uint32_t permissions = permissions_for(entry, current);
  const bool mode_differs = deferred.permissions || permissions != current.permissions();
  deferred = missing_attributes(entry, current);
  if (mode_differs) deferred.permissions = permissions;
}

void TreeBuilder::make_writable(const InodeInfo& directory) {
  const uint32_t permissions = directory.attributes.permissions();
  if (directory.is_new || user_ == 0 || directory.attributes.uid != user_) return;
  if ((permissions & S_IRWXU) == S_IRWXU) return;
  sink_.set_attributes(directory.id, {.permissions = permissions | S_IRWXU});
  deferred_attributes_[directory.id].permissions = permissions;
}

InodeId TreeBuilder::add_file(const TreeLocation& location, const EntrySpec& entry,
                              const ContentWriter& write_contents) {
  remove_existing(location);
  const NewFile file = sink_.create(location.directory, location.name, new_inode_for(entry));
  fill_file(file, entry, write_contents);
  return file.id;
}

void TreeBuilder::overwrite_file(InodeId id, const EntrySpec& entry, const ContentWriter& write_contents) {
  fill_file(sink_.rewrite(id), entry, write_contents);
}

InodeId TreeBuilder::add_special_file(const TreeLocation& location, const EntrySpec& entry) {
  remove_existing(location);
  const InodeInfo made = sink_.make(location.directory, location.name, new_inode_for(entry));
  const AttributeChange change = missing_attributes(entry, made.attributes);
  if (!change.empty()) sink_.set_attributes(made.id, change);
  return made.id;
}

void TreeBuilder::add_link(const TreeLocation& location, InodeId id) {
  if (location.existing && location.existing->id == id) return;
  remove_existing(location);
  sink_.link(id, location.directory, location.name);
}

void TreeBuilder::finish() {
  for (const auto& [id, change] : deferred_attributes_) {
    if (!change.empty()) sink_.set_attributes(id, change);
  }
  deferred_attributes_.clear();
}

void TreeBuilder::remove_existing(const TreeLocation& location) {
  if (!location.existing) return;
  sink_.remove(location.directory, location.name, *location.existing);
  deferred_attributes_.erase(location.existing->id);
}

void TreeBuilder::fill_file(const NewFile& file, const EntrySpec& entry,
                            const ContentWriter& write_contents) {
  write_contents(file);
  const AttributeChange change = missing_attributes(entry, sink_.stat(file.id).attributes);
  if (!change.empty()) sink_.set_attributes(file.id, change);
}

}  // namespace canny
