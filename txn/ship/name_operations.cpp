#include "txn/ship/name_operations.hpp"

#include <fcntl.h>

#include <cerrno>

#include "txn/base/acl.hpp"
#include "txn/base/process.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny {
namespace {

// The final mode where that is safe, which saves a round trip. A default ACL takes the first one as its mask.
uint32_t mode_to_create(const Inode& inode, const Inode& directory) {
  if (inode.is_old()) {
    // Until its ACL is set, the mode alone could let in more people than the old file does.
    const Xattrs* xattrs = inode.rare && inode.rare->xattrs ? &*inode.rare->xattrs : nullptr;
    const bool has_acl =
        xattrs != nullptr && (xattrs->contains(acl::access_key) || xattrs->contains(acl::nfs4_key));
    return inode.will_be_replaced() && !has_acl ? inode.attributes.mode & ACCESSPERMS : S_IRUSR | S_IWUSR;
  }
  const bool takes_final = inode.change.dirty.permissions && !directory.dir->properties.has_default_acl;
  const uint32_t mode = takes_final ? inode.attributes.permissions() : inode.change.creation_mode;
  return (mode & (ACCESSPERMS | S_ISVTX)) | (inode.dir ? S_IRWXU : 0);
}

bool has_not_moved(const Directory& from, const std::string& name, const Directory& to,
                   const std::string& new_name) {
  try {
    return from.at(name).exists() && !to.at(new_name).exists();
  } catch (const IoError&) {
    return false;
  }
}

}  // namespace

void NameOperations::note_change(Inode& directory) {
  directory.dir->staged.needs_sync = true;
  wake_(directory);
}

void NameOperations::leave(Inode& inode, const StagedLocation& place) {
  DirectoryState& dir = *place.directory->dir;
  --dir.staged.count;
  const auto occupant = dir.staged.occupants.find(place.name);
  if (occupant != dir.staged.occupants.end() && occupant->second == &inode)
    dir.staged.occupants.erase(occupant);
  if (const Dentry* name = ChangeTree::find_name(*place.directory, place.name)) wake_(*name->inode);
  note_change(*place.directory);
}

// The place is copied and then moved, since assigning a string would leave spare capacity in every node.
void NameOperations::claim(Inode& inode, StagedLocation place) {
  ++place.directory->dir->staged.count;
  inode.staging.location = std::move(place);
  inode.staging.may_not_exist = inode.staging.is_stale = true;
}

void NameOperations::log_step(const Inode& inode) {
  if (step_log_ != nullptr) step_log_->record(inode);
}

// The log must never say more than a power cut would leave.
void NameOperations::sync_if_logged(const Directory& directory) const {
  if (step_log_ != nullptr) directory.sync();
}

void NameOperations::forget_place(Inode& inode) {
  inode.staging.may_not_exist = false;
  inode.staging.generation += 2;
  context_.opener.forget(inode.id);
  leave(inode, std::exchange(inode.staging.location, {}));
}

void NameOperations::forget_destination(Inode& inode) {
  leave(inode, *std::exchange(inode.staging.pending_rename, nullptr));
}

void NameOperations::assume_moved(Inode& inode) {
  StagingState& staging = inode.staging;
  staging.generation += 2;
  context_.opener.forget(inode.id);
  leave(inode, std::exchange(staging.location, *std::exchange(staging.pending_rename, nullptr)));
  note_change(*staging.location.directory);
}

// The node stays unsure, so the shipper removes it.
uint32_t NameOperations::probe_umask(TreeLock& lock, Inode& inode, const StagedLocation& place) {
  claim(inode, place);
  manifest_writer_.log_staging_directory(lock, *place.directory);
  return context_.opener.in_directory(lock, place.directory->id, [&](const Directory& parent) {
    const bool was_made =
        run_with_umask(ACCESSPERMS, [&] { parent.make_directory(place.name, ACCESSPERMS); });
    return was_made ? parent.at(place.name).stat().mode & ACCESSPERMS : 0;
  });
}

std::optional<File> NameOperations::create(TreeLock& lock, Inode& inode, const StagedLocation& place) {
  claim(inode, place);
  if (inode.is_file()) {
    inode.file_content().staged_size = 0;
    inode.file_content().cut.reset();
  }
  manifest_writer_.log_staging_directory(lock, *place.directory);
  if (inode.will_be_replaced()) context_.loader.xattrs(lock, inode);
  const DirectoryRef parent = context_.opener.directory(lock, place.directory->id);

  const Attributes attributes = inode.attributes;
  const uint32_t permissions = mode_to_create(inode, *place.directory);
  const std::string link_text = attributes.is_symlink() ? *inode.rare->link_text : "";
  std::optional<File> file;
  {
    const TreeUnlock unlocked(lock);
    if (step_log_ != nullptr && !attributes.is_directory()) parent->unlink(place.name);
    if (attributes.is_file()) {
      file = parent->open_file(place.name, O_WRONLY | O_CREAT | O_EXCL, permissions);
    } else if (attributes.is_directory()) {
      parent->make_directory(place.name, permissions);
      sync_if_logged(*parent);
    } else if (attributes.is_symlink()) {
      parent->make_symlink(place.name, link_text);
    } else {
      parent->make_special(place.name, attributes.type() | permissions, attributes.device);
    }
  }
  inode.staging.may_not_exist = false;
  // Any other entry is simply made again by a rerun, but a directory may become the destination of a move.
  if (inode.dir) log_step(inode);
  note_change(*place.directory);
  return file;
}

// Returns true if it made a copy.
bool NameOperations::rename_or_copy(const Directory& from, const std::string& name, const Directory& to,
                                    const std::string& new_name, bool is_directory,
                                    uint64_t least_size) const {
  bool is_copy = false;
  try {
    const bool is_presumed = from.rename(name, to, new_name) == Directory::Renamed::presumed;
    if (is_presumed && to.at(new_name).stat(Freshness::fresh).size < least_size) {
      to.unlink(new_name);  // It is half a copy of a file that somebody has deleted since.
      throw IoError(ENOENT, "rename", name);
    }
  } catch (const IoError& error) {
    if (error.code() != EXDEV || is_directory) throw;
    to.unlink(new_name);  // An earlier try may have left half a copy.
    from.copy(name, to, new_name);
    to.sync();
    from.unlink(name);
    is_copy = true;
  }
  sync_if_logged(to);
  sync_if_logged(from);
  return is_copy;
}

void NameOperations::move(TreeLock& lock, Inode& inode, const StagedLocation& destination) {
  StagingState& staging = inode.staging;
  if (!staging.pending_rename) {
    staging.pending_rename = std::make_unique<StagedLocation>(destination);
    ++destination.directory->dir->staged.count;
    destination.directory->dir->staged.occupants[destination.name] = &inode;
  }
  log_step(inode);
  manifest_writer_.log_staging_directory(lock, *destination.directory);
  const DirectoryRef from = context_.opener.directory(lock, staging.location.directory->id);
  const DirectoryRef to = context_.opener.directory(lock, destination.directory->id);

  const std::string name = staging.location.name;
  const bool is_directory = inode.is_directory();
  const uint64_t least_size = min_staged_size(inode);
  bool is_copy = false;
  ++staging.generation;
  const ScopeExit over([&] {
    ++staging.generation;
    context_.tree.signal();
  });
  try {
    const TreeUnlock unlocked(lock);
    is_copy = rename_or_copy(*from, name, *to, destination.name, is_directory, least_size);
  } catch (const IoError&) {
    const bool has_failed = (TreeUnlock(lock), has_not_moved(*from, name, *to, destination.name));
    if (has_failed) forget_destination(inode);
    if (has_failed) log_step(inode);
    throw;
  }
  if (is_copy) {
    staging.is_stale = true;  // It has only the mode and the times so far.
    if (inode.rare) inode.rare->open_staged.reset();
  }
  const StagedLocation left =
      std::exchange(staging.location, *std::exchange(staging.pending_rename, nullptr));
  const ScopeExit vacated([&] {
    leave(inode, left);
    note_change(*destination.directory);
  });
  log_step(inode);
}

void NameOperations::remove(TreeLock& lock, Inode& inode) {
  inode.staging.may_not_exist = true;
  const StagedLocation place = inode.staging.location;
  place.directory->dir->staged.occupants[place.name] = &inode;
  log_step(inode);
  const DirectoryRef parent = context_.opener.directory(lock, place.directory->id);
  const bool is_directory = inode.is_directory();
  context_.opener.forget(inode.id);
  {
    const TreeUnlock unlocked(lock);
    is_directory ? parent->remove_directory(place.name) : parent->unlink(place.name);
    sync_if_logged(*parent);
  }
  forget_place(inode);
  log_step(inode);
}

}  // namespace canny
