// Deletes or searches whole directory trees on the target, in parallel on the target's workers. The trees may
// have any depth and width. A walk never follows a symlink, and never enters another file system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "txn/exec/open_target.hpp"
#include "txn/storage/directory_cache.hpp"

namespace canny {

// Names the entry at which a walk starts. The entry may be a directory or any other file.
struct WalkRoot {
  // Opens the directory that contains the entry, or returns null if that directory no longer exists. The walk
  // may call this function from any thread.
  std::function<DirectoryRef()> open_parent;
  // This number identifies the parent directory. Roots have the same number if they have the same parent.
  uint64_t parent_key = 0;
  std::string name;
  uint32_t type = 0;  // The type is an S_IF constant, or 0 if the caller does not know it.
};

// Describes an entry that could not be deleted, or an entry that a search has found.
struct WalkEntry {
  size_t root_index = 0;  // This is the index of the entry's root in `roots`.
  std::string path;       // The path is relative to that root. It is empty for the root itself.
  int error = 0;          // This errno says why the entry could not be deleted. It is 0 in a search.

  // Returns the entry's full path, given the path of its root.
  [[nodiscard]] std::string path_from(const std::string& root_path) const {
    return path.empty() ? root_path : root_path + "/" + path;
  }
};

// Says what a deletion does with a directory that the caller owns, but whose mode forbids emptying it.
// `respect` leaves the mode unchanged, so the deletion fails there. `override` gives the owner all
// permissions first.
enum class OnUnwritableDirectory { respect, override };

// Deletes as much of the trees as it can, and syncs nothing. Returns the entries that it could not delete,
// but not the directories above them, which also remain. Throws if a transient error outlasts the retry
// timeout.
std::vector<WalkEntry> delete_trees(OpenTarget& target, const std::vector<WalkRoot>& roots,
                                    OnUnwritableDirectory read_only);

// Returns the entries below the roots whose names match. The search does not enter a directory that matches,
// and skips directories that it has no permission to read. Several threads may call `matches` at once. Throws
// if a transient error outlasts the retry timeout, or if the caller cancels.
std::vector<WalkEntry> search_trees(OpenTarget& target, const std::vector<WalkRoot>& roots,
                                    const std::function<bool(const std::string& name)>& matches);

}  // namespace canny
