// The survey of the local directory, or of one directory in it. It leaves out canny's hidden names, which a
// canny command inside the job makes, and has the watcher watch each directory before it lists it.
#pragma once

#include <atomic>
#include <functional>

#include "stagers/directory/entry_feed.hpp"
#include "stagers/directory/watcher.hpp"
#include "txn/api/tuning.hpp"
#include "txn/exec/worker_pool.hpp"
#include "txn/shared/directory_survey.hpp"

namespace canny::directory {

class LocalSurvey final : public DirectorySurvey {
 public:
  // The constructor runs the whole survey. While the job runs, it skips what it cannot read. After the job
  // has ended, it uses several threads, makes each directory readable, and throws for any error. It throws
  // Cancelled once `must_stop` returns true.
  LocalSurvey(const Location& top, Watcher& watcher, JobState job, std::function<bool()> must_stop);

  // Returns the disk space that the entries use.
  [[nodiscard]] uint64_t bytes() const;
  // Returns true if the last survey has left out the manifest directory of some transaction.
  [[nodiscard]] bool has_found_manifest() const { return has_found_manifest_; }
  // The caller may use the survey's threads for further calls to the local directory.
  void for_each(size_t count, const std::function<void(size_t)>& task) override;

 private:
  void attempt(Level level, const std::function<void()>& step) override;
  std::vector<DirectoryItem> list(size_t index, const Directory& directory) override;
  void visit(size_t index) override;

  Watcher& watcher_;
  const JobState job_;
  const std::function<bool()> must_stop_;
  std::atomic<bool> has_found_manifest_ = false;
  WorkerPool pool_{tuning::local_directory_threads};
};

// Gives the owner of a directory the permissions that a survey needs. The descriptor may have O_PATH.
void make_searchable(int directory, const Attributes& attributes);

}  // namespace canny::directory
