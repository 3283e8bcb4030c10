// Works out and checks how a job will run, before its transaction begins.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "job/api/front_end.hpp"
#include "job/api/input.hpp"
#include "job/api/options.hpp"
#include "job/inputs/input_sources.hpp"
#include "job/policy/path_patterns.hpp"
#include "job/slurm/plugin_task.hpp"
#include "job/slurm/slurm_job.hpp"
#include "txn/base/error.hpp"
#include "txn/transaction.hpp"

namespace canny {

using PathSet = std::set<std::string, std::less<>>;

struct TargetPlan {
  TransactionOptions transaction;
  PathFilter is_checkpoint;  // This is empty without --checkpoint-on.
  // With shared capture this selects the files of --direct, which do not pass through the transaction.
  PathFilter is_linked;

  [[nodiscard]] const Path& path() const { return transaction.target.path; }
};

struct JobPlan {
  // The caller sets these fields.
  const RunOptions& options;
  const JobFrontEnd& front_end;
  std::optional<PluginTask> task;
  std::optional<SlurmJob> slurm;

  // complete_plan() sets these fields.
  std::vector<Path> named_targets;  // These are resolved, and in the user's order.
  std::vector<TargetPlan> targets;  // Here a target that lies inside another is merged into that one.
  CaptureMode capture = CaptureMode::view;
  std::vector<Input> inputs;
  // These are the globs that this process sees every match of, once for each target. The key is the option's
  // name.
  std::multimap<std::string, std::shared_ptr<const PathPatterns>> globs;
  std::string control_name;  // This names the supervisor's socket.
  bool has_begun = false;    // The supervisor sets this once other nodes can join the transaction.

  // All targets have the same scratch, rescue directory, limits and umask, so the first one's options give
  // those.
  [[nodiscard]] const TransactionOptions& common() const { return targets.front().transaction; }
  [[nodiscard]] std::vector<Path> target_paths() const;
  [[nodiscard]] unsigned tasks() const { return task ? task->local_task_count : 1; }
};

// Returns the resolved targets, in the order in which they were named. Throws a usage Error if no target was
// named and the working directory is / or the home directory, which the user is unlikely to mean.
std::vector<Path> targets_of(const RunOptions& options);

// Throws a usage Error if the target is in S3, and the job asks for something that cannot work there.
void check_object_store(const JobPlan& plan);

// Fills in the second group of fields. Throws a usage Error if the job cannot run as requested.
void complete_plan(JobPlan& plan);

// Makes those checks of complete_plan() that depend only on the options and the number of nodes, for a batch
// job that is being submitted.
void check_batch_options(const RunOptions& requested, const JobFrontEnd& front_end,
                         const std::vector<Path>& targets, unsigned nodes);

Error heterogeneous_job_error();

// Returns the globs that have matched nothing so far.
std::vector<GlobOption> unmatched_globs(const JobPlan& plan);

// Fills in `targets` and `inputs` for a participant node, from `named_targets`. The owner of the transaction
// has already made the checks.
void complete_participant_plan(JobPlan& plan);

// Stages in the inputs of a complete plan, on this node.
std::unique_ptr<InputSources> prepare_input_sources(const JobPlan& plan);

// Returns the files in the target, as relative paths, to which stdout and stderr are redirected. They were
// opened before the view was mounted, so the job's writes to them always bypass the view.
PathSet log_files(const Path& target);
// Returns those files, and the files in the target to which srun's own stdout and stderr are redirected.
PathSet stream_files(const JobPlan& plan, const Path& target);

}  // namespace canny
