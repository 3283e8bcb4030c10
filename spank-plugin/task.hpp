// Prepares each task of a step before the task starts. This code runs in slurmstepd.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "spank-plugin/mount_holder.hpp"
#include "spank-plugin/site_config.hpp"
#include "spank-plugin/spank.hpp"
#include "spank-plugin/working_directory.hpp"

namespace canny::spank {

// Decides whether the tasks of an automatic transaction on this node start canny. They must all do the same,
// so the first choice is final: `plain` as soon as one task cannot start canny, and `canny` once all can.
struct NodeVote {
  enum class Choice { pending, canny, plain };

  std::atomic<Choice> choice = Choice::pending;
  std::atomic<uint32_t> ready_tasks = 0;

  // Returns false if a choice has been made already.
  bool try_choose(Choice wanted) {
    Choice expected = Choice::pending;
    return choice.compare_exchange_strong(expected, wanted);
  }
};

// Holds the values that all tasks of a step share, because slurmstepd chooses them before it forks the tasks.
struct StepContext {
  // This is the inode of slurmstepd's mount namespace, which distinguishes several slurmd daemons on one
  // host.
  uint64_t slurmd_namespace = 0;
  std::string token;         // This is a random number.
  NodeVote* vote = nullptr;  // This is in memory that the tasks share until exec.

  static StepContext begin();
};

// Holds what prepare_task() leaves for start_task().
struct PreparedTask {
  std::optional<DeferredChdir> directory;
  std::string program;        // This is the path of canny. It is empty if the task runs as it is.
  bool is_automatic = false;  // The user did not ask for the transaction.
  std::string obstacle;       // This says why an automatic transaction cannot begin.
  Descriptor mounter;
  MountHolder holder;
};

// Runs as root in the task's process. If the job has a view, this moves the task into the view's mount
// namespace. If the step gets a transaction, it starts the processes that canny will need.
PreparedTask prepare_task(spank_t spank, const SiteConfig& site, const StepContext& step);

// Runs as the user in the task's process. If the step gets a transaction, this replaces the task's program
// with canny. If that transaction is automatic and cannot begin, it prints a notice instead.
void start_task(spank_t spank, PreparedTask& task, const StepContext& step);

// Removes the step's file in /run/canny. Call it after the step's tasks have ended.
void clean_up(spank_t spank, const StepContext& step);

}  // namespace canny::spank
