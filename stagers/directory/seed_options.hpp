// Says what to leave out when the job's directory is seeded, and reports how the seeding goes.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "txn/base/error.hpp"

namespace canny {

// Any thread may read these. The totals are 0 until the target has been listed.
struct SeedProgress {
  std::atomic<uint64_t> total_entries = 0;
  std::atomic<uint64_t> total_bytes = 0;
  std::atomic<uint64_t> entries = 0;
  std::atomic<uint64_t> bytes = 0;
};

// All paths are relative to the target.
struct SeedOptions {
  // The job's streams lead to these files.
  std::set<std::string, std::less<>> logs;
  // The job's inputs are mounted at these paths, which need not exist. The caller makes the mount points
  // after the seeding, and removes them before the last survey.
  std::set<std::string, std::less<>> inputs;
  // This selects the direct files of a shared directory, and may be empty. They are linked, and not copied.
  std::function<bool(const std::string&)> is_direct;
  // Something is mounted at these paths in the target.
  std::set<std::string, std::less<>> mounts;
  // The files in the local directory may use this much space.
  std::optional<uint64_t> limit;
  SeedProgress* progress = nullptr;  // This may be null.
};

// Reports that the target cannot be copied in. The caller knows the options that help, and words the message.
class SeedRefusal : public Error {
 public:
  enum class Cause { too_many_entries, too_many_bytes, no_space, entry };

  struct Entry {
    std::string path;
    uint64_t entries = 0;  // This and `bytes` include all that is below the entry.
    uint64_t bytes = 0;
    uint32_t type = 0;  // Only Cause::entry sets this and the following fields.
    bool is_readable = true;
    bool is_closed_mount =
        false;  // The entry is a mount point, and not a directory that the user may write to.
  };

  // With Cause::entry, the message ends a sentence about the only element of `entries`. Otherwise those are
  // the target's top-level files and directories, with the largest first.
  SeedRefusal(Cause why, const std::string& message, std::vector<Entry> named, uint64_t allowed = 0)
      : Error(ErrorKind::usage, message), cause(why), entries(std::move(named)), limit(allowed) {}

  Cause cause;
  std::vector<Entry> entries;
  uint64_t limit;  // This many entries or bytes would have been accepted.
};

}  // namespace canny
