// Opens the directories that a manifest names, by way of the target and never through a symlink.
#pragma once

#include "txn/manifest/manifest.hpp"

namespace canny {

// Any thread may call.
class LoggedDirectories {
 public:
  LoggedDirectories(Site& site, const ManifestContents& contents)
      : contents_(contents), cache_(root_node, site.shared_root()) {}

  // An old directory at its old place, or the staged copy of a new one. Null if it is not there.
  SharedDirectory find(NodeId id);

 private:
  const ManifestContents& contents_;
  DirectoryCache cache_;
};

// The name of an output's staged copy.
const std::string& staged_name_of(const OutputRecord& output);

// The transaction's slots in one old directory. If that may not be listed, they are those that were logged.
std::vector<std::string> slots_in(NodeId id, const Directory& directory, Manifest& manifest);

}  // namespace canny
