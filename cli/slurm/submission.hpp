// How a job was submitted, kept so that it can be submitted again once Slurm has forgotten it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/report/receipt.hpp"
#include "cli/slurm/plugin_task.hpp"
#include "cli/slurm/slurm_job.hpp"

namespace canny {

// Empty outside Slurm. The notes hold no value from the environment.
PrivateNotes describe_submission(const std::optional<PluginTask>& task, const std::optional<SlurmJob>& job,
                                 const JobRecord& record, const std::vector<std::string>& command);

// `--export=ALL,KEY=secret` becomes `--export=ALL,KEY`, which takes the value from the environment.
std::vector<std::string> without_exported_values(std::vector<std::string> options);

struct Submission {
  std::string program;    // "sbatch" or "srun"
  std::string directory;  // where it was run
  std::vector<std::string> options;
  std::string script;                 // its text; empty for --wrap and for srun
  std::vector<std::string> operands;  // the script's arguments, or srun's command

  static std::optional<Submission> from(const PrivateNotes& notes);
  [[nodiscard]] PrivateNotes notes() const;
};

}  // namespace canny
