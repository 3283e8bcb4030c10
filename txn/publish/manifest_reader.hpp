// Reads the manifest of a transaction that may still be running, without taking ownership of it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "txn/base/error.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/records.hpp"

namespace canny {

struct ManifestReading {
  std::unique_ptr<Manifest> manifest;  // This is null if the calling user has no manifest with this id.
  ManifestContents contents;
  std::optional<Error> damage;  // This is set if the manifest is damaged or cannot be trusted.
};

// Finds and reads a manifest. It tries again if the owner renames the manifest meanwhile. With outputs, the
// contents also include what other nodes have staged.
ManifestReading read_manifest(OpenTarget& target, std::string_view id, WithOutputs with_outputs);
// Does the same, but throws an Error if the manifest is missing or damaged.
ManifestReading read_usable_manifest(OpenTarget& target, std::string_view id, WithOutputs with_outputs);

// Returns the outputs with their paths. They are sorted by path, so a directory comes before its entries.
std::vector<std::pair<std::string, const OutputRecord*>> outputs_by_path(const ManifestContents& contents);

}  // namespace canny
