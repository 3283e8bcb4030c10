#include "txn/tree/staged_copy.hpp"

#include <algorithm>

namespace canny {

bool is_staged_within(const Node* directory, const Node& ancestor) {
  while (directory != nullptr && directory != &ancestor && !directory->is_old())
    directory = directory->staging.place.directory;
  return directory == &ancestor;
}

uint64_t least_staged_size(const Node& node) {
  if (!node.is_file()) return 0;
  if (!node.content) return node.is_old() ? 0 : node.attributes.size;
  const Content& content = *node.content;
  const bool is_known =
      content.staged_size != Content::unknown_size && !content.cut && !content.cut_in_flight;
  uint64_t size = is_known ? content.staged_size : 0;
  for (const Range& range : content.all()) {
    if (range.where == Where::both || range.where == Where::staged) size = std::max(size, range.end());
  }
  return size;
}

void hand_over_staged(ChangeTree& tree, Node& from, Node& to) {
  to.folder->occupants = std::exchange(from.folder->occupants, {});
  to.folder->staged_count = std::exchange(from.folder->staged_count, 0);
  to.folder->needs_sync = from.folder->needs_sync;
  tree.for_each([&](Node& node) {
    for (StagedPlace* place : {&node.staging.place, node.staging.destination.get()}) {
      if (place != nullptr && place->directory == &from) place->directory = &to;
    }
  });
}

void abandon_staged_copy(Model& model, Node& directory) {
  if (!directory.staging.place) return;
  Node& ghost = model.tree.add_node(S_IFDIR);
  hand_over_staged(model.tree, directory, ghost);
  ghost.staging = std::exchange(directory.staging, {.is_queued = directory.staging.is_queued});
  ghost.staging.is_queued = false;
  directory.staging.moves = ghost.staging.moves + 2;
  for (StagedPlace* place : {&ghost.staging.place, ghost.staging.destination.get()}) {
    if (place != nullptr) place->directory->folder->occupants[place->name] = &ghost;
  }
  model.locator.forget(directory.id);
  model.tree.changed(ghost);
}

}  // namespace canny
