// Takes over a stored transaction, which is the first step in committing, rolling back or recovering it.
#include <utility>

#include "txn/publish/manifest_reader.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/stored_internal.hpp"
#include "txn/sweep.hpp"

namespace canny {

OwnedManifest take_over_transaction(OpenTarget& target, std::string_view id, Takeover takeover,
                                    const std::optional<Path>& saved_in) {
  // The manifest is read before it is renamed, so that an unusable manifest stays exactly as it is.
  ManifestReading reading = read_usable_manifest(target, id, WithOutputs::no);
  if (has_owner_saved_output(*reading.manifest, reading.contents, saved_in)) takeover = Takeover::forced;
  const bool had_owner = reading.manifest->owner().has_value();
  const bool died_here = had_owner && reading.manifest->owner()->host == target.this_process().host &&
                         reading.manifest->liveness() == Liveness::dead;
  reading.manifest->take_over(takeover);
  // The previous owner may have appended records since the first read.
  if (had_owner) reading.contents = reading.manifest->read(WithOutputs::no);
  if (died_here && reading.contents.header) discard_dead_scratch(reading.contents.header->scratch);
  return {std::move(reading.manifest), std::move(reading.contents)};
}

}  // namespace canny
