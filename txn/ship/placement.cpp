#include "txn/ship/placement.hpp"

#include <fcntl.h>

#include <cerrno>

namespace canny {
namespace {

// The final mode where that is safe, which saves a round trip. A default ACL takes the first one as its mask.
uint32_t mode_to_create(const Node& node, const Node& directory) {
  if (node.is_old()) return node.will_be_replaced() ? node.attributes.mode & ACCESSPERMS : S_IRUSR | S_IWUSR;
  const bool takes_final = node.wanted.permissions && !directory.folder->has_default_acl;
  const uint32_t mode = takes_final ? node.attributes.permissions() : node.creation_mode;
  return (mode & (ACCESSPERMS | S_ISVTX)) | (node.folder ? S_IRWXU : 0);
}

bool is_still_there(const Directory& directory, const std::string& name) {
  try {
    return directory.at(name).exists();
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

std::optional<File> Placement::create(TreeLock& lock, Node& node, const StagedPlace& place) {
  node.staging.place = place;
  node.staging.is_unsure = node.staging.is_stale = true;
  ++place.directory->folder->staged_count;
  if (node.is_file()) {
    node.ranges().staged_size = 0;
    node.ranges().cut.reset();
  }
  logbook_.announce(lock, *place.directory);
  const SharedDirectory parent = model_.locator.directory(lock, place.directory->id);

  const Attributes attributes = node.attributes;
  const uint32_t permissions = mode_to_create(node, *place.directory);
  const std::string link_text = attributes.is_symlink() ? *node.extras->link_text : "";
  std::optional<File> file;
  {
    const Unlocked unlocked(lock);
    if (expects_leftovers_ && !attributes.is_directory()) parent->unlink(place.name);
    if (attributes.is_file()) {
      file = parent->open_file(place.name, O_WRONLY | O_CREAT | O_EXCL, permissions);
    } else if (attributes.is_directory()) {
      parent->make_directory(place.name, permissions);
    } else if (attributes.is_symlink()) {
      parent->make_symlink(place.name, link_text);
    } else {
      parent->make_special(place.name, attributes.type() | permissions, attributes.device);
    }
  }
  node.staging.is_unsure = false;
  note_change(*place.directory);
  return file;
}

void Placement::move(TreeLock& lock, Node& node, const StagedPlace& destination) {
  Staging& staging = node.staging;
  if (!staging.destination) {
    staging.destination = std::make_unique<StagedPlace>(destination);
    ++destination.directory->folder->staged_count;
    destination.directory->folder->occupants[destination.name] = &node;
  }
  logbook_.announce(lock, *destination.directory);
  const SharedDirectory from = model_.locator.directory(lock, staging.place.directory->id);
  const SharedDirectory to = model_.locator.directory(lock, destination.directory->id);

  const std::string name = staging.place.name;
  ++staging.moves;
  const Finally over([&] {
    ++staging.moves;
    model_.tree.signal();
  });
  try {
    const Unlocked unlocked(lock);
    from->rename(name, *to, destination.name);
  } catch (const IoError&) {
    const bool has_failed = (Unlocked(lock), is_still_there(*from, name));
    if (has_failed) leave(node, *std::exchange(staging.destination, nullptr));
    throw;
  }
  leave(node, std::exchange(staging.place, *std::exchange(staging.destination, nullptr)));
  note_change(*destination.directory);
}

void Placement::remove(TreeLock& lock, Node& node) {
  node.staging.is_unsure = true;
  const StagedPlace place = node.staging.place;
  place.directory->folder->occupants[place.name] = &node;
  const SharedDirectory parent = model_.locator.directory(lock, place.directory->id);
  const bool is_directory = node.is_directory();
  model_.locator.forget(node.id);
  {
    const Unlocked unlocked(lock);
    is_directory ? parent->remove_directory(place.name) : parent->unlink(place.name);
  }
  node.staging.is_unsure = false;
  node.staging.moves += 2;
  leave(node, std::exchange(node.staging.place, {}));
}

}  // namespace canny
