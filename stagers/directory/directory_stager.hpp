// The stager of --capture=local and --capture=shared. The job writes to a real directory, which this class
// seeds with the target's content. It then feeds what the job has changed there to the workspace.
// doc/local.md describes the rules.
//
// Only the last survey decides what is committed. The local directory also has a thread that follows
// inotify's hints and surveys it now and then, so that the output ships early.
#pragma once

#include <functional>
#include <memory>

#include "stagers/directory/seed_options.hpp"
#include "txn/transaction.hpp"

namespace canny {

namespace directory {
class DirectLinks;
class LocalStager;
class Seed;
}  // namespace directory

class DirectoryStager : Immovable {
 public:
  // Seeds the transaction's local or shared directory through descriptors, so a mount may cover the target's
  // path. Throws SeedRefusal or another usage Error if the directory cannot stand for the target.
  //
  // The stager's thread calls `on_limit` once, if it finds that the local directory exceeds `options.limit`.
  DirectoryStager(Transaction& transaction, const SeedOptions& options, std::function<void()> on_limit = {});
  ~DirectoryStager();

  // Gives the workspace a copy of all changes in the shared directory so far, which itself stays as it is. No
  // other node may be writing. After an exception the job can go on, but there must be no checkpoint.
  void prepare_checkpoint();

  // Runs the last survey, and marks the directory as surveyed. Call this once, when no process writes any
  // more. Throws Cancelled once `must_give_up` returns true. Several threads may call that function at once.
  // After any other Error, the output must not be published before the user has looked at it.
  void finish(std::function<bool()> must_give_up);
  // Call this instead of finish() before a rollback. It only tries to save the logs and the direct files,
  // and throws nothing.
  void finish_logs();

 private:
  Transaction& transaction_;
  std::unique_ptr<directory::Seed> seed_;
  std::unique_ptr<directory::LocalStager> local_;   // This is null for the shared directory.
  std::unique_ptr<directory::DirectLinks> direct_;  // Only a shared directory with direct files has this.
};

}  // namespace canny
