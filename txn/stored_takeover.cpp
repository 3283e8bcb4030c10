// Takes over a stored transaction, which is the first step in committing, rolling back or recovering it.
#include <set>

#include "txn/publish/manifest_reader.hpp"
#include "txn/stored_internal.hpp"
#include "txn/sweep.hpp"

namespace canny {

// The manifests are read before any is renamed, so that an unusable manifest stays exactly as it is.
StoredBranches find_branches(OpenTarget& target, std::string_view id) {
  return {target, read_usable_manifest(target, id, WithOutputs::no)};
}

void take_over_transaction(StoredBranches& transaction, Takeover takeover,
                           const std::optional<Path>& saved_in) {
  // These are indices of branches, because the takeover may erase the source of a move from found().
  std::set<uint32_t> died_here;
  for (const StoredBranch& branch : transaction.found()) {
    const std::optional<Owner> owner = branch.manifest->owner();
    if (owner && owner->host == branch.target->this_process().host &&
        branch.manifest->liveness() == Liveness::dead)
      died_here.insert(branch.manifest->header().branch.index);
  }
  transaction.take_over(takeover, saved_in);
  for (const StoredBranch& branch : transaction.found()) {
    const std::optional<ManifestHeader>& header = branch.contents.header;
    if (!header || !died_here.contains(header->branch.index)) continue;
    if (branch.target->object_store() == nullptr) {
      discard_dead_scratch(header->scratch);
    } else if (Path(header->scratch).filename() == "canny-" + header->id) {
      // Any user of the bucket may have written the manifest, so only the lock in scratch proves the death.
      sweep_scratch_directory(header->scratch, {});
    }
  }
}

// The takeover is forced only for a rescue directory that this node cannot see, and that stays too.
void keep_as_stalled(const TargetOptions& options, std::string_view id) {
  const auto target = open_target_with_retries(options);
  StoredBranches transaction = find_branches(*target, find_intervals(*target, id).current);
  if (transaction.state() != ManifestState::open) return;
  transaction.take_over(Takeover::forced, std::nullopt);
  for (const StoredBranch& branch : transaction.found()) {
    const bool is_open = branch.manifest->state() == ManifestState::open;
    branch.manifest->release(is_open ? ManifestState::stalled : branch.manifest->state());
  }
}

}  // namespace canny
