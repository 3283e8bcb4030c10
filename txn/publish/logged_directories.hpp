// Opens the directories that a manifest's records name. Each is opened step by step from the target, and
// never through a symlink.
#pragma once

#include <string>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/records.hpp"
#include "txn/storage/directory_cache.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// Any thread may use this class.
class LoggedDirectories {
 public:
  LoggedDirectories(OpenTarget& target, const ManifestContents& contents)
      : contents_(contents), cache_(root_inode, target.root_ref()) {}

  // Opens an old directory at its old location, or the staged copy of a new directory. Returns null if the
  // directory is not there.
  DirectoryRef find(InodeId id);

 private:
  const ManifestContents& contents_;
  DirectoryCache cache_;
};

// Returns the name of an output's staged copy.
const std::string& staged_name_of(const OutputRecord& output);

// Returns the names of the transaction's slots in one old directory. If the user has no permission to list
// the directory, it returns the slots that the manifest has logged there.
std::vector<std::string> slots_in(InodeId id, const Directory& directory, Manifest& manifest);

}  // namespace canny
