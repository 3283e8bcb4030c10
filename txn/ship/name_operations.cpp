#include "txn/ship/name_operations.hpp"

#include <cerrno>

#include "txn/base/acl.hpp"
#include "txn/base/process.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny {
namespace {

// Returns the final mode if that is safe, since it saves a chmod. Under a default ACL it is not safe: the
// mode of the create also masks the inherited ACL.
uint32_t mode_to_create(const Inode& inode, const Inode& directory) REQUIRES(tree_mutex) {
  if (inode.is_old()) {
    // Until the ACL is set, the old file's mode alone could give access to more users than the old file does.
    const Xattrs* xattrs = inode.rare && inode.rare->xattrs ? &*inode.rare->xattrs : nullptr;
    const bool has_acl =
        xattrs != nullptr && (xattrs->contains(acl::access_key) || xattrs->contains(acl::nfs4_key));
    return inode.will_be_replaced() && !has_acl ? inode.attributes.mode & ACCESSPERMS : S_IRUSR | S_IWUSR;
  }
  const bool uses_final_mode = inode.change.dirty.permissions && !directory.dir->properties.has_default_acl;
  const uint32_t mode = uses_final_mode ? inode.attributes.permissions() : inode.change.creation_mode;
  return (mode & (ACCESSPERMS | S_ISVTX)) | (inode.dir ? S_IRWXU : 0);
}

bool is_known_not_renamed(const Directory& from, const std::string& name, const Directory& to,
                          const std::string& new_name) {
  try {
    return from.at(name).exists() && !to.at(new_name).exists();
  } catch (const IoError&) {
    return false;
  }
}

// Makes the destination of the pending rename the new location, and returns the previous location.
StagedLocation complete_rename(StagingState& staging) {
  StagedLocation source = std::move(staging.location);
  staging.location = std::move(*staging.pending_rename);
  staging.pending_rename.reset();
  return source;
}

}  // namespace

void NameOperations::mark_for_sync(Inode& directory) {
  directory.dir->staged.needs_sync = true;
  scheduler_.wake(directory);
}

void NameOperations::vacate(Inode& inode, const StagedLocation& location) {
  DirectoryState& dir = *location.directory->dir;
  --dir.staged.count;
  const auto occupant = dir.staged.occupants.find(location.name);
  if (occupant != dir.staged.occupants.end() && occupant->second == &inode)
    dir.staged.occupants.erase(occupant);
  if (const Dentry* name = context_.tree.find_name(*location.directory, location.name))
    scheduler_.wake(*name->inode);
  mark_for_sync(*location.directory);
}

// The location is passed by value and moved, since assigning to a string would leave spare capacity in every
// inode.
void NameOperations::reserve(Inode& inode, StagedLocation location) {
  ++location.directory->dir->staged.count;
  inode.staging.location = std::move(location);
  inode.staging.may_not_exist = true;
  inode.staging.is_stale = true;
}

void NameOperations::write_journal(const Inode& inode) {
  if (journal_ != nullptr) journal_->record(inode);
}

// The journal must never record a change that a power cut could still undo.
void NameOperations::sync_if_journaled(const Directory& directory) const {
  if (journal_ != nullptr) directory.sync();
}

void NameOperations::forget_location(Inode& inode) {
  inode.staging.may_not_exist = false;
  inode.staging.generation += 2;
  context_.opener.forget(inode.id);
  const StagedLocation location = std::exchange(inode.staging.location, {});
  vacate(inode, location);
}

void NameOperations::forget_pending_rename(Inode& inode) {
  const std::unique_ptr<StagedLocation> destination = std::move(inode.staging.pending_rename);
  vacate(inode, *destination);
}

void NameOperations::assume_renamed(Inode& inode) {
  StagingState& staging = inode.staging;
  staging.generation += 2;
  context_.opener.forget(inode.id);
  const StagedLocation source = complete_rename(staging);
  vacate(inode, source);
  mark_for_sync(*staging.location.directory);
}

// `may_not_exist` stays set, so the shipper removes the directory.
uint32_t NameOperations::probe_umask(TreeLock& lock, Inode& inode, const StagedLocation& location) {
  reserve(inode, location);
  manifest_writer_.log_staging_directory(lock, *location.directory);
  return context_.opener.in_directory(lock, location.directory->id, [&](const Directory& parent) {
    const bool was_made =
        run_with_umask(ACCESSPERMS, [&] { parent.make_directory(location.name, ACCESSPERMS); });
    return was_made ? parent.at(location.name).stat().mode & ACCESSPERMS : 0;
  });
}

std::optional<File> NameOperations::create(TreeLock& lock, Inode& inode, const StagedLocation& location) {
  reserve(inode, location);
  if (inode.is_file()) {
    inode.file_content().staged_size = 0;
    inode.file_content().pending_truncation.reset();
  }
  manifest_writer_.log_staging_directory(lock, *location.directory);
  if (inode.will_be_replaced()) context_.loader.xattrs(lock, inode);
  const DirectoryRef parent = context_.opener.directory(lock, location.directory->id);

  const Attributes attributes = inode.attributes;
  const uint32_t permissions = mode_to_create(inode, *location.directory);
  const std::string link_text = attributes.is_symlink() ? *inode.rare->link_text : "";
  std::optional<File> file;
  {
    const TreeUnlock unlocked(lock);
    if (journal_ != nullptr && !attributes.is_directory()) parent->unlink(location.name);
    if (attributes.is_file()) {
      file = file_creator_.create(*parent, location.name, permissions);
    } else if (attributes.is_directory()) {
      parent->make_directory(location.name, permissions);
      sync_if_journaled(*parent);
    } else if (attributes.is_symlink()) {
      parent->make_symlink(location.name, link_text);
    } else {
      parent->make_special(location.name, attributes.type() | permissions, attributes.device);
    }
  }
  inode.staging.may_not_exist = false;
  // A second run simply creates any other entry again, but files may be renamed into a directory.
  if (inode.dir) write_journal(inode);
  mark_for_sync(*location.directory);
  return file;
}

// Returns true if the entry was copied.
bool NameOperations::rename_or_copy(const Directory& from, const std::string& name, const Directory& to,
                                    const std::string& new_name, bool is_directory, uint64_t min_size) const {
  bool is_copy = false;
  try {
    const bool is_presumed = from.rename(name, to, new_name) == Directory::Renamed::presumed;
    if (is_presumed && to.at(new_name).stat(Freshness::fresh).size < min_size) {
      to.unlink(new_name);  // This is a partial copy, and the source has been deleted since.
      throw IoError(ENOENT, "rename", name);
    }
  } catch (const IoError& error) {
    if (error.code() != EXDEV || is_directory) throw;
    to.unlink(new_name);  // An earlier attempt may have left a partial copy.
    from.copy(name, to, new_name);
    to.sync();
    from.unlink(name);
    is_copy = true;
  }
  sync_if_journaled(to);
  sync_if_journaled(from);
  return is_copy;
}

void NameOperations::rename(TreeLock& lock, Inode& inode, const StagedLocation& destination) {
  StagingState& staging = inode.staging;
  if (!staging.pending_rename) {
    staging.pending_rename = std::make_unique<StagedLocation>(destination);
    ++destination.directory->dir->staged.count;
    destination.directory->dir->staged.occupants[destination.name] = &inode;
  }
  write_journal(inode);
  manifest_writer_.log_staging_directory(lock, *destination.directory);
  const DirectoryRef from = context_.opener.directory(lock, staging.location.directory->id);
  const DirectoryRef to = context_.opener.directory(lock, destination.directory->id);

  const std::string name = staging.location.name;
  const bool is_directory = inode.is_directory();
  const uint64_t min_size = min_staged_size(inode);
  bool is_copy = false;
  ++staging.generation;
  const ScopeExit end_rename([&]() REQUIRES(tree_mutex) {
    ++staging.generation;
    context_.tree.notify_waiters();
  });
  try {
    const TreeUnlock unlocked(lock);
    is_copy = rename_or_copy(*from, name, *to, destination.name, is_directory, min_size);
  } catch (const IoError&) {
    if (without_lock(lock, [&] { return is_known_not_renamed(*from, name, *to, destination.name); })) {
      forget_pending_rename(inode);
      write_journal(inode);
    }
    throw;
  }
  if (is_copy) {
    staging.is_stale = true;  // The copy has only the mode and the times so far.
    if (inode.rare) inode.rare->open_staged.reset();
  }
  const StagedLocation source = complete_rename(staging);
  const ScopeExit vacate_source([&]() REQUIRES(tree_mutex) {
    vacate(inode, source);
    mark_for_sync(*destination.directory);
  });
  write_journal(inode);
}

void NameOperations::remove(TreeLock& lock, Inode& inode) {
  inode.staging.may_not_exist = true;
  const StagedLocation location = inode.staging.location;
  location.directory->dir->staged.occupants[location.name] = &inode;
  write_journal(inode);
  const DirectoryRef parent = context_.opener.directory(lock, location.directory->id);
  const bool is_directory = inode.is_directory();
  context_.opener.forget(inode.id);
  {
    const TreeUnlock unlocked(lock);
    if (is_directory) {
      parent->remove_directory(location.name);
    } else {
      parent->unlink(location.name);
    }
    sync_if_journaled(*parent);
  }
  forget_location(inode);
  write_journal(inode);
}

}  // namespace canny
