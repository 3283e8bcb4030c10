// What `canny run` works out and checks before anything begins.
#pragma once

#include <optional>
#include <string>

#include "cli/commands/command.hpp"
#include "cli/job/job.hpp"
#include "cli/slurm/plugin_task.hpp"
#include "cli/slurm/slurm_job.hpp"
#include "txn/transaction.hpp"

namespace canny {

struct JobPlan {
  const Invocation& invocation;
  std::optional<PluginTask> task;
  std::optional<SlurmJob> slurm;

  TransactionOptions options;
  CaptureMode capture = CaptureMode::view;
  PathFilter is_checkpoint;  // empty without --checkpoint-on
  std::string control;       // the name of the supervisor's socket

  [[nodiscard]] const Path& target() const { return options.target.path; }
  [[nodiscard]] unsigned tasks() const { return task ? task->count : 1; }
};

// Resolved. Throws a usage Error for a working directory that is unlikely to be meant as one.
Path target_of(const Invocation& invocation);

// Fills in the second group of fields. Throws a usage Error for whatever cannot work.
void complete(JobPlan& plan);

// The command, set to work in the view of the target that is mounted at `out`.
Launch launch_in_view(const std::vector<std::string>& command, const Path& target, const Path& out);

}  // namespace canny
