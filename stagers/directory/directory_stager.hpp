// The stager of --capture=local. The job writes to the local directory, at the speed of the local disk, and
// this class feeds what it finds there to the workspace. doc/local.md describes the rules.
//
// While the job runs, a thread follows inotify's hints and surveys the whole directory now and then, so that
// the output ships early. Nothing depends on that being complete. Only the last survey decides what is
// committed.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "txn/scratch/local_directory.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

struct DirectoryStagerOptions {
  // These are the names of the files in the target that the job's streams lead to.
  std::set<std::string, std::less<>> logs;
  // The stager's thread calls `on_limit` once, if a survey finds that the files use more space than this.
  std::optional<uint64_t> limit;
  std::function<void()> on_limit;
};

class DirectoryStager : Immovable {
 public:
  // Prepares the local directory, and starts the thread. Throws a usage Error if the directory cannot stand
  // for the target.
  DirectoryStager(Workspace& workspace, LocalDirectory& directory, DirectoryStagerOptions options);
  ~DirectoryStager();

  // Runs the last survey, and marks the directory as surveyed. Call this once, when no process writes any
  // more. Throws Cancelled once `must_give_up` returns true. Several threads may call that function at once.
  void finish(std::function<bool()> must_give_up);
  // Call this instead of finish() before a rollback. It only tries to append to the logs, and throws nothing.
  void finish_logs();

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace canny
