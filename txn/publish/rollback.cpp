#include "txn/publish/rollback.hpp"

#include "txn/base/error.hpp"
#include "txn/format/state.hpp"
#include "txn/publish/clean.hpp"
#include "txn/publish/part_logs.hpp"

namespace canny {

void drop_transaction(OpenTarget& target, Manifest& manifest, const ManifestContents& contents) {
  try {
    manifest.enter(ManifestState::dropped);
  } catch (const Error&) {
    // If the manifest no longer exists, only this process knows where the slots are. So it still deletes
    // them.
    const ManifestPresence presence = manifest.presence();
    const bool has_vanished = presence == ManifestPresence::deleted || presence == ManifestPresence::missing;
    if (!has_vanished || is_half_published(manifest.state())) throw;
  }
  ManifestContents all_nodes{.header = contents.header, .directories = contents.directories};
  add_unmerged_records(target, manifest.id(), WithOutputs::no, all_nodes);
  clean_up_rollback(target, manifest, all_nodes);
}

}  // namespace canny
