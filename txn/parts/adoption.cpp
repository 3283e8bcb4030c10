#include "txn/parts/adoption.hpp"

#include <cerrno>

#include "txn/parts/handoff.hpp"
#include "txn/tree/revalidation.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

// Either node may have been shown an old entry of its client's cache.
bool is_same_version(const ChangeTree& tree, const Node& ours, const Node& theirs) {
  const Attributes& one = *ours.seen;
  const Attributes& other = theirs.version_known_to_job();
  if (one.inode != other.inode) return false;
  if (one.is_directory() || (one.size == other.size && one.modified == other.modified)) return true;
  return !theirs.is_revalidated && !theirs.is_edited && ours.is_revalidated && one.changed < tree.started;
}

}  // namespace

Adoption::Adoption(const Works& works, TreeLock& lock, const ChangeTree& theirs, BaseMark base)
    : works_(works), tree_(works.model.tree), lock_(lock), base_(base) {
  // By id, so a directory comes before what was looked up in it.
  theirs.for_each([&](const Node& node) {
    if (node.is_old()) match(node);
  });
  theirs.for_each([&](const Node& node) {
    if (node.staging.place) copy(node);
  });
  for (const auto& [id, ours] : copies_) put_in_place(theirs.get(id), *ours);
  announce_places();
}

Node* Adoption::hold(Node* node) {
  if (node != nullptr) pins_.emplace_back(tree_, *node);
  return node;
}

Node* Adoption::counterpart(const Node& theirs) const {
  const auto found = counterparts_.find(theirs.id);
  return found != counterparts_.end() ? found->second : nullptr;
}

Node* Adoption::copy_of(const Node& theirs) const {
  const auto found = copies_.find(theirs.id);
  return found != copies_.end() ? found->second : nullptr;
}

void Adoption::identify(const Node& theirs, Node& ours) { counterparts_[theirs.id] = hold(&ours); }

void Adoption::match(const Node& theirs) {
  Node* ours = nullptr;
  if (theirs.id < base_.next_id) {
    ours = tree_.find(theirs.id);
  } else if (Node* parent = counterpart(*theirs.origin->directory); parent != nullptr && parent->is_old()) {
    const Name* name = works_.model.originals.find(lock_, *parent, theirs.origin->text);
    const auto gone = parent->folder->gone.find(theirs.origin->text);
    if (gone != parent->folder->gone.end()) name = &gone->second;
    if (name != nullptr && name->on_disk && name->node->attributes.type() == theirs.attributes.type())
      ours = name->node;
  }
  counterparts_[theirs.id] = hold(ours);
  const bool was_seen_apart = ours != nullptr && theirs.id >= base_.next_id;
  if (was_seen_apart && !ours->is_direct && !is_same_version(tree_, *ours, theirs))
    correct_cached_attributes(works_.model, lock_, *ours);
  if (ours == nullptr || ours->changed_as > base_.changes ||
      (was_seen_apart && !ours->is_direct && !is_same_version(tree_, *ours, theirs))) {
    rivalled_.insert(theirs.id);
  }
  if (ours != nullptr && ours->folder) works_.model.originals.probe(lock_, *ours);
}

void Adoption::copy(const Node& theirs) {
  Node& ours = *hold(&tree_.add_node(theirs.attributes.mode));
  copies_[theirs.id] = &ours;
  if (!theirs.is_old()) counterparts_[theirs.id] = &ours;

  const uint64_t inode = ours.attributes.inode;
  ours.attributes = theirs.attributes;
  ours.attributes.inode = inode;
  if (!ours.folder) ours.attributes.links = 0;
  ours.creation_mode = theirs.creation_mode;
  ours.was_overwritten = theirs.was_overwritten || theirs.is_old();
  ours.closed_as = theirs.closed_as > 0 ? tree_.closes + theirs.closed_as : 0;
  ours.staging.transfer_time = theirs.staging.transfer_time;
  ours.staging.was_hedged = theirs.staging.was_hedged;
  if (theirs.is_old() && !theirs.will_be_replaced()) {
    ours.attributes.mode = S_IFREG | S_IRUSR | S_IWUSR;
    ours.attributes.size = theirs.content ? theirs.content->staged_size : 0;
    return;
  }
  ours.wanted = theirs.wanted;
  if (theirs.extras) ours.extras = std::make_unique<Extras>(*theirs.extras);
  if (ours.extras) ours.extras->first_seen.reset();
  if (theirs.content) ours.content = std::make_unique<Content>(*theirs.content);
  if (!ours.folder) return;
  copy_traits(*theirs.folder, *ours.folder);
  ours.folder->is_listed = true;
}

void Adoption::put_in_place(const Node& theirs, Node& ours) {
  const StagedPlace& place = theirs.staging.place;
  Node* directory = counterpart(*place.directory);
  if (directory == nullptr || !directory->folder ||
      (!directory->is_old() && directory->id < base_.next_id && !directory->staging.place))
    throw IoError(ENOENT, "find", ChangeTree::path_of(*place.directory));
  ours.staging.place = {directory, place.name};
  ++directory->folder->staged_count;
  directory->folder->occupants[place.name] = &ours;
  if (!ours.folder) return;
  const Node* above = &theirs;
  while (!above->is_old()) above = above->staging.place.directory;
  if (const Node* known = counterpart(*above)) ours.folder->device = known->folder->device;
  // In a new directory entries lie under their real names, so there a pen is emptied and removed.
  if (theirs.folder->pen_of != nullptr && directory->is_old()) ours.folder->pen_of = directory;
}

// The part's own log will go with the roll.
void Adoption::announce_places() {
  std::set<Node*> unannounced;
  for (const auto& [id, ours] : copies_) {
    Node* directory = ours->staging.place.directory;
    if (directory->is_old() && !directory->folder->is_announced) unannounced.insert(directory);
  }
  if (unannounced.empty()) return;
  const std::vector<Node*> directories(unannounced.begin(), unannounced.end());
  const Unlocked unlocked(lock_);
  works_.site.pool().for_each(directories.size(), [&](size_t i) {
    persist(works_.site.target(), [&] {
      TreeLock lock = tree_.lock();
      works_.logbook.announce(lock, *directories[i]);
    });
  });
}

void Adoption::finish() {
  for (const auto& [id, ours] : copies_) {
    tree_.closes = std::max(tree_.closes, ours->closed_as);
    if (ours->folder && ours->names == nullptr) ours->attributes.links = 0;
    works_.logbook.record(*ours);
    tree_.changed(*ours);
  }
}

}  // namespace canny
