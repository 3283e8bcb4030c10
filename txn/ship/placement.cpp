#include "txn/ship/placement.hpp"

#include <fcntl.h>

#include <cerrno>

#include "txn/base/process.hpp"
#include "txn/tree/acl.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny {
namespace {

// The final mode where that is safe, which saves a round trip. A default ACL takes the first one as its mask.
uint32_t mode_to_create(const Node& node, const Node& directory) {
  if (node.is_old()) {
    // Until its ACL is set, the mode alone could let in more people than the old file does.
    const Xattrs* xattrs = node.extras && node.extras->xattrs ? &*node.extras->xattrs : nullptr;
    const bool has_acl =
        xattrs != nullptr && (xattrs->contains(acl::access_key) || xattrs->contains(acl::nfs4_key));
    return node.will_be_replaced() && !has_acl ? node.attributes.mode & ACCESSPERMS : S_IRUSR | S_IWUSR;
  }
  const bool takes_final = node.wanted.permissions && !directory.folder->has_default_acl;
  const uint32_t mode = takes_final ? node.attributes.permissions() : node.creation_mode;
  return (mode & (ACCESSPERMS | S_ISVTX)) | (node.folder ? S_IRWXU : 0);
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

void Placement::note_change(Node& directory) {
  directory.folder->needs_sync = true;
  wake_(directory);
}

void Placement::leave(Node& node, const StagedPlace& place) {
  Folder& folder = *place.directory->folder;
  --folder.staged_count;
  const auto occupant = folder.occupants.find(place.name);
  if (occupant != folder.occupants.end() && occupant->second == &node) folder.occupants.erase(occupant);
  if (const Name* name = ChangeTree::find_name(*place.directory, place.name)) wake_(*name->node);
  note_change(*place.directory);
}

// The place is copied and then moved, since assigning a string would leave spare capacity in every node.
void Placement::claim(Node& node, StagedPlace place) {
  ++place.directory->folder->staged_count;
  node.staging.place = std::move(place);
  node.staging.is_unsure = node.staging.is_stale = true;
}

void Placement::log_step(const Node& node) {
  if (step_log_ != nullptr) step_log_->record(node);
}

// The log must never say more than a power cut would leave.
void Placement::sync_if_logged(const Directory& directory) const {
  if (step_log_ != nullptr) directory.sync();
}

void Placement::forget_place(Node& node) {
  node.staging.is_unsure = false;
  node.staging.moves += 2;
  model_.locator.forget(node.id);
  leave(node, std::exchange(node.staging.place, {}));
}

void Placement::forget_destination(Node& node) {
  leave(node, *std::exchange(node.staging.destination, nullptr));
}

void Placement::assume_moved(Node& node) {
  Staging& staging = node.staging;
  staging.moves += 2;
  model_.locator.forget(node.id);
  leave(node, std::exchange(staging.place, *std::exchange(staging.destination, nullptr)));
  note_change(*staging.place.directory);
}

// The node stays unsure, so the shipper removes it.
uint32_t Placement::probe_umask(TreeLock& lock, Node& node, const StagedPlace& place) {
  claim(node, place);
  logbook_.announce(lock, *place.directory);
  return model_.locator.in_directory(lock, place.directory->id, [&](const Directory& parent) {
    const bool was_made =
        run_with_umask(ACCESSPERMS, [&] { parent.make_directory(place.name, ACCESSPERMS); });
    return was_made ? parent.at(place.name).stat().mode & ACCESSPERMS : 0;
  });
}

std::optional<File> Placement::create(TreeLock& lock, Node& node, const StagedPlace& place) {
  claim(node, place);
  if (node.is_file()) {
    node.ranges().staged_size = 0;
    node.ranges().cut.reset();
  }
  logbook_.announce(lock, *place.directory);
  if (node.will_be_replaced()) model_.originals.xattrs(lock, node);
  const SharedDirectory parent = model_.locator.directory(lock, place.directory->id);

  const Attributes attributes = node.attributes;
  const uint32_t permissions = mode_to_create(node, *place.directory);
  const std::string link_text = attributes.is_symlink() ? *node.extras->link_text : "";
  std::optional<File> file;
  {
    const Unlocked unlocked(lock);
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
  node.staging.is_unsure = false;
  // Any other entry is simply made again by a rerun, but a directory may become the destination of a move.
  if (node.folder) log_step(node);
  note_change(*place.directory);
  return file;
}

// Returns true if it made a copy.
bool Placement::rename_or_copy(const Directory& from, const std::string& name, const Directory& to,
                               const std::string& new_name, bool is_directory, uint64_t least_size) const {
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

void Placement::move(TreeLock& lock, Node& node, const StagedPlace& destination) {
  Staging& staging = node.staging;
  if (!staging.destination) {
    staging.destination = std::make_unique<StagedPlace>(destination);
    ++destination.directory->folder->staged_count;
    destination.directory->folder->occupants[destination.name] = &node;
  }
  log_step(node);
  logbook_.announce(lock, *destination.directory);
  const SharedDirectory from = model_.locator.directory(lock, staging.place.directory->id);
  const SharedDirectory to = model_.locator.directory(lock, destination.directory->id);

  const std::string name = staging.place.name;
  const bool is_directory = node.is_directory();
  const uint64_t least_size = least_staged_size(node);
  bool is_copy = false;
  ++staging.moves;
  const Finally over([&] {
    ++staging.moves;
    model_.tree.signal();
  });
  try {
    const Unlocked unlocked(lock);
    is_copy = rename_or_copy(*from, name, *to, destination.name, is_directory, least_size);
  } catch (const IoError&) {
    const bool has_failed = (Unlocked(lock), has_not_moved(*from, name, *to, destination.name));
    if (has_failed) forget_destination(node);
    if (has_failed) log_step(node);
    throw;
  }
  if (is_copy) {
    staging.is_stale = true;  // It has only the mode and the times so far.
    if (node.extras) node.extras->staged.reset();
  }
  const StagedPlace left = std::exchange(staging.place, *std::exchange(staging.destination, nullptr));
  const Finally vacated([&] {
    leave(node, left);
    note_change(*destination.directory);
  });
  log_step(node);
}

void Placement::remove(TreeLock& lock, Node& node) {
  node.staging.is_unsure = true;
  const StagedPlace place = node.staging.place;
  place.directory->folder->occupants[place.name] = &node;
  log_step(node);
  const SharedDirectory parent = model_.locator.directory(lock, place.directory->id);
  const bool is_directory = node.is_directory();
  model_.locator.forget(node.id);
  {
    const Unlocked unlocked(lock);
    is_directory ? parent->remove_directory(place.name) : parent->unlink(place.name);
    sync_if_logged(*parent);
  }
  forget_place(node);
  log_step(node);
}

}  // namespace canny
