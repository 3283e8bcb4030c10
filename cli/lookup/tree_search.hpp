// Walks directory trees in search of canny's hidden names. It reads no manifest, and follows no symlink.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// Several threads call these at once.
struct SearchEvents {
  // The directory has a transaction or a commit lock of this user's. `id` is empty for the lock.
  std::function<void(const Path& directory, const std::string& id, uint32_t uid)> found;
  // The directory cannot be read. `owner` is set if its permissions are the reason, and its owner is known.
  std::function<void(const Path& directory, const std::string& reason, std::optional<uint32_t> owner)>
      unreadable;
  std::function<void()> progress;  // This is called several times within `patience`.
};

// The paths must be resolved. If no directory has been finished for the time `patience`, the directories that
// remain are reported as unreadable. Threads may then still hang, so the process must exit afterwards.
void search_for_transactions(const std::vector<Path>& directories, unsigned workers, Duration patience,
                             const SearchEvents& events);

}  // namespace canny
