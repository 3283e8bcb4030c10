// Frees the scratch directories of transactions whose process has died. It needs neither the target nor a
// manifest.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

struct ScratchDirectory {
  Path path;
  uint32_t uid = 0;
};

// Returns the directories named `canny-<id>` in `parent`, and in up to `depth` levels of directories below
// it. It follows no symlink, stays on one file system, and skips what it cannot read. `parent` must be
// resolved.
std::vector<ScratchDirectory> find_scratch_directories(const Path& parent, unsigned depth);

struct SweepResult {
  enum class Outcome {
    freed,
    in_use,
    saved_output,  // The directory has a complete snapshot, which may be the only copy of a job's output.
    unknown,       // canny cannot tell whether the process is alive.
    failed,
  };

  Outcome outcome = Outcome::failed;
  uint64_t bytes = 0;  // The directory used this much space.
  std::string reason;  // This is printable text, for `unknown` and `failed`.
};

struct SweepOptions {
  bool is_dry_run = false;
  // A directory of release 0.1.0 has no lock. It counts as dead if no process has it open, which takes a
  // search.
  bool searches_processes = false;
  // A process that has just been killed needs a moment to release its lock. The sweep waits for that until
  // this time.
  Clock::time_point wait_until;
};

// Deletes the directory if it is the caller's own, its process is dead, and it holds no saved output.
SweepResult sweep_scratch_directory(const Path& path, const SweepOptions& options);

// Does the same for a directory whose process is known to have died on this host, so it needs no lock and no
// local file system. The path may come from a manifest. A failure is only logged.
void discard_dead_scratch(const Path& path);

}  // namespace canny
