#include "txn/publish/rollback.hpp"

#include "txn/base/error.hpp"
#include "txn/format/state.hpp"
#include "txn/publish/clean.hpp"
#include "txn/publish/new_target.hpp"
#include "txn/publish/part_logs.hpp"

namespace canny {
namespace {

void enter_dropped(Manifest& manifest) {
  try {
    manifest.enter(ManifestState::dropped);
  } catch (const Error&) {
    // If the manifest no longer exists, only this process knows where the slots are. So it still deletes
    // them.
    const ManifestPresence presence = manifest.presence();
    const bool has_vanished = presence == ManifestPresence::deleted || presence == ManifestPresence::missing;
    if (!has_vanished || is_half_published(manifest.state())) throw;
  }
}

}  // namespace

void drop_transaction(Branches branches, std::vector<ManifestContents> contents) {
  for_each_branch(branches, [&](size_t i) {
    const Branch& branch = branches[i];
    enter_dropped(branch.manifest);
    // In an object store, the slots go with the manifest.
    if (ObjectStore* store = branch.target.object_store())
      return store->discard_prepared(branch.manifest.id());
    add_unmerged_records(branch.target, branch.manifest.id(), WithOutputs::no, contents[i]);
    clean_up_rollback(branch.target, branch.manifest, contents[i]);
  });
  // No manifest is deleted until all are `dropped`, so any that a crash leaves shows the outcome.
  for (size_t i = branches.size(); i-- > 0;) branches[i].manifest.destroy();
  // Recovery takes a target that does not exist for one that is out of reach, so these go after all
  // manifests.
  for (size_t i = branches.size(); i-- > 0;) {
    if (contents[i].header)
      remove_created_directories(branches[i].target, contents[i].header->created_levels);
  }
}

}  // namespace canny
