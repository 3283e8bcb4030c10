// Makes --direct work in the shared directory, where the job's calls do not pass through canny.
//
// That directory is on the target's file system. So a direct file gets a hard link under its real name, and
// every write of every node reaches both names. A thread surveys the directory now and then, and follows the
// job's creates, renames and removals.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "stagers/directory/seed.hpp"
#include "txn/base/mutex.hpp"
#include "txn/shared/directory_survey.hpp"

namespace canny::directory {

class DirectLinks : Immovable {
 public:
  using Filter = std::function<bool(const std::string& path)>;

  // Links the target's direct files, which the seeding has left out, into the shared directory.
  DirectLinks(Transaction& transaction, Seed& seed, Filter is_direct);
  // Tries to finish(), if that has not been done.
  ~DirectLinks();

  // Follows the survey of a checkpoint, and returns for each of its entries whether it is a direct file.
  [[nodiscard]] std::vector<bool> follow(DirectorySurvey& survey) EXCLUDES(mutex_);
  // Returns the paths of all directories above direct files. A commit must not replace those.
  [[nodiscard]] std::set<std::string> directories() EXCLUDES(mutex_);
  // Call this when no process writes any more. On return each direct file is synced under its real name, and
  // the shared directory no longer has it.
  void finish() EXCLUDES(mutex_);

 private:
  struct Link {
    InodeKey key;
    bool was_missed = false;  // The previous survey did not find the file.
  };
  using Files = std::map<std::string, size_t>;  // Each path has its index in the survey.

  void link_old_file(const MirrorEntry& directory, const std::string& name) REQUIRES(mutex_);
  void run() EXCLUDES(mutex_);
  void stop() EXCLUDES(mutex_);
  Files update(DirectorySurvey& survey, JobState job) REQUIRES(mutex_);
  [[nodiscard]] Files find_direct_files(const DirectorySurvey& survey) const REQUIRES(mutex_);
  void follow_removals(const DirectorySurvey& survey, const Files& files, JobState job) REQUIRES(mutex_);
  bool link_new_names(DirectorySurvey& survey, const Files& files) REQUIRES(mutex_);
  bool unlink_old_names(const DirectorySurvey& survey, const Files& files) REQUIRES(mutex_);
  void follow_directories(DirectorySurvey& survey, JobState job) REQUIRES(mutex_);
  void unlink_on_target(const std::string& path, InodeKey key) const;
  void move_out(DirectorySurvey& survey, const std::string& path, size_t index) REQUIRES(mutex_);
  [[nodiscard]] Directory make_on_target(DirectorySurvey& survey, size_t directory) REQUIRES(mutex_);

  Transaction& transaction_;
  OpenTarget& target_;
  const DirectoryRef directory_;
  const Filter is_direct_;

  Mutex mutex_;
  ConditionVariable wakeup_;
  bool must_stop_ GUARDED_BY(mutex_) = false;
  std::map<std::string, Link> links_ GUARDED_BY(mutex_);  // The key is the path on the target.
  // These match the globs, but the user may not link them. So they were copied in, and are ordinary files.
  std::set<std::string> copies_ GUARDED_BY(mutex_);
  // These directories were made on the target for direct files. Each path has the change time that the job's
  // own directory had when its attributes were copied.
  std::map<std::string, Timestamp> made_directories_ GUARDED_BY(mutex_);
  Files last_found_ GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace canny::directory
