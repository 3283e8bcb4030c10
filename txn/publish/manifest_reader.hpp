// Reading the manifest of a transaction that may still be running.
#pragma once

#include "txn/format/manifest.hpp"

namespace canny {

struct ManifestReading {
  std::unique_ptr<Manifest> manifest;  // null if the caller has none of this id
  ManifestContents contents;
  std::optional<Error> damage;
};

// Follows the manifest if its owner renames it meanwhile.
ManifestReading read_manifest(OpenTarget& target, std::string_view id, WithOutputs with_outputs);
// The same, but it throws if there is none or it is damaged.
ManifestReading read_usable_manifest(OpenTarget& target, std::string_view id, WithOutputs with_outputs);

// Sorted, so that a directory comes before what is in it.
std::vector<std::pair<std::string, const OutputRecord*>> outputs_by_path(const ManifestContents& contents);

}  // namespace canny
