// Feeds the local directory to the workspace. While the job runs, a thread follows inotify's hints and
// surveys the whole directory now and then. Nothing depends on that being complete.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "stagers/directory/local_survey.hpp"
#include "stagers/directory/seed.hpp"
#include "stagers/directory/watcher.hpp"
#include "txn/base/mutex.hpp"
#include "txn/scratch/local_directory.hpp"

namespace canny::directory {

// DirectoryStager describes the arguments and finish().
class LocalStager : Immovable {
 public:
  LocalStager(Workspace& workspace, LocalDirectory& local, Seed& seed, std::optional<uint64_t> limit,
              std::function<void()> on_limit);
  ~LocalStager() { stop(); }

  void finish(std::function<bool()> must_give_up);
  // Stops the thread, and tries to make the directory readable. It throws nothing.
  void stop_for_rollback();

 private:
  void stop();
  bool sleep();
  void run();
  void follow(const std::vector<Hint>& hints);
  void follow(const Hint& hint, MirrorEntry& directory, const std::optional<Attributes>& found);
  uint64_t survey(MirrorEntry& top, JobState job);
  void confirm_unchanged_files(LocalSurvey& survey);
  void check_limit(uint64_t bytes);

  Workspace& workspace_;
  LocalDirectory& local_;
  // The thread uses these until stop() returns, and then finish() does.
  Seed& seed_;
  Mirror& mirror_;
  std::optional<uint64_t> limit_;
  const std::function<void()> on_limit_;
  Watcher watcher_;
  std::exception_ptr failure_;
  std::function<bool()> must_end_survey_ = [this] { return must_stop_.load(); };

  Mutex mutex_;
  ConditionVariable wakeup_;
  std::atomic<bool> must_stop_ = false;
  std::thread thread_;
};

}  // namespace canny::directory
