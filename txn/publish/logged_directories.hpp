// Opens the directories that a manifest names, by way of the target and never through a symlink.
#pragma once

#include "txn/format/manifest.hpp"

namespace canny {

// Any thread may call.
class LoggedDirectories {
 public:
  LoggedDirectories(OpenTarget& target, const ManifestContents& contents)
      : contents_(contents), cache_(root_inode, target.shared_root()) {}

  // An old directory at its old place, or the staged copy of a new one. Null if it is not there.
  DirectoryRef find(InodeId id);

 private:
  const ManifestContents& contents_;
  DirectoryCache cache_;
};

// The name of an output's staged copy.
const std::string& staged_name_of(const OutputRecord& output);

// The transaction's slots in one old directory. If that may not be listed, they are those that were logged.
std::vector<std::string> slots_in(InodeId id, const Directory& directory, Manifest& manifest);

}  // namespace canny
