// Prepares each task of a step before the task starts. This code runs as root, in slurmstepd.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "spank-plugin/site_config.hpp"
#include "spank-plugin/spank.hpp"
#include "spank-plugin/working_directory.hpp"

namespace canny::spank {

// Holds the values that all tasks of a step share, because slurmstepd chooses them before it forks the tasks.
struct StepContext {
  // This is the inode of slurmstepd's mount namespace, which distinguishes several slurmd daemons on one
  // host.
  uint64_t slurmd_namespace = 0;
  std::string token;  // This is a random number.

  static StepContext begin();
};

// Runs in the task's process, before it takes the user's ids. If the job has a view, this moves the task into
// the view's mount namespace. If the step asked for a transaction, it replaces the task's program with canny.
// Any other task is left as it is.
std::optional<DeferredChdir> prepare_task(spank_t spank, const SiteConfig& site, const StepContext& step);

// Removes the step's file in /run/canny. Call it after the step's tasks have ended.
void clean_up(spank_t spank, const StepContext& step);

}  // namespace canny::spank
