// What `canny run` works out and checks before anything begins.
#pragma once

#include <optional>
#include <set>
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
  bool has_begun = false;    // other nodes can join

  [[nodiscard]] const Path& target() const { return options.target.path; }
  [[nodiscard]] unsigned tasks() const { return task ? task->count : 1; }
};

// Resolved. Throws a usage Error for a working directory that is unlikely to be meant as one.
Path target_of(const Invocation& invocation);

// Fills in the second group of fields. Throws a usage Error for whatever cannot work.
void complete(JobPlan& plan);

// The same for a node that takes part in a transaction, whose owner has made the checks.
void complete_part(JobPlan& plan);

// The files in the target that stdout and stderr lead to. The job writes to them past the view in any case.
std::set<std::string, std::less<>> log_files(const Path& target);

// The command, set to work in the view of the target that is mounted at `out`. It starts in the working
// directory, unless another is given.
Launch launch_in_view(const std::vector<std::string>& command, const Path& target, const Path& out,
                      const Path& directory = {});

}  // namespace canny
