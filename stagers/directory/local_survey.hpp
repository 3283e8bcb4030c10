// The survey of the local directory, or of one directory in it. It leaves out canny's hidden names, which a
// canny command inside the job makes, and has the watcher watch each directory before it lists it.
#pragma once

#include <atomic>

#include "stagers/directory/entry_feed.hpp"
#include "stagers/directory/watcher.hpp"
#include "txn/api/tuning.hpp"
#include "txn/exec/worker_pool.hpp"
#include "txn/shared/directory_survey.hpp"

namespace canny::directory {

class LocalSurvey final : public DirectorySurvey {
 public:
  // The constructor runs the whole survey. While the job runs, it skips what it cannot read, and throws
  // Cancelled once `stop` is set. After the job has ended, it uses several threads, makes each directory
  // readable, and throws for any error.
  LocalSurvey(const Location& top, Watcher& watcher, JobState job, const std::atomic<bool>& stop);

  // Returns the disk space that the entries use.
  [[nodiscard]] uint64_t bytes() const;
  // The caller may use the survey's threads for further calls to the local directory.
  void for_each(size_t count, const std::function<void(size_t)>& task) override;

 private:
  void attempt(Level level, const std::function<void()>& step) override;
  std::vector<DirectoryItem> list(size_t index, const Directory& directory) override;
  void visit(size_t index) override;

  Watcher& watcher_;
  const JobState job_;
  const std::atomic<bool>& stop_;
  WorkerPool pool_{tuning::local_directory_threads};
};

// Gives the owner of a directory the permissions that a survey needs. The descriptor may have O_PATH.
void make_searchable(int directory, const Attributes& attributes);

}  // namespace canny::directory
