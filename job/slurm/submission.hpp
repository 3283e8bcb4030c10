// Saves how a job was submitted, so that `canny resubmit` can submit it again after Slurm has forgotten it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/api/front_end.hpp"
#include "job/slurm/plugin_task.hpp"
#include "job/slurm/scontrol.hpp"
#include "job/slurm/slurm_job.hpp"

namespace canny {

// Returns the submission as notes for the receipt. The notes are empty outside Slurm, or if the submission
// cannot be found out. They never contain the value of an environment variable.
PrivateNotes describe_submission(const std::optional<PluginTask>& task, const std::optional<SlurmJob>& job,
                                 const SlurmJobInfo& info, const std::vector<std::string>& command);

// Removes the values from --export options. For example, `--export=ALL,KEY=secret` becomes
// `--export=ALL,KEY`, which takes the value from the environment.
std::vector<std::string> without_exported_values(std::vector<std::string> options);

struct Submission {
  std::string program;    // This is "sbatch" or "srun".
  std::string directory;  // The program ran in this directory.
  std::vector<std::string> options;
  std::string script;                 // This is the script's text. It is empty for --wrap and for srun.
  std::vector<std::string> operands;  // These are the script's arguments, or the command of srun.

  // Reverses notes(). Returns nothing if the notes hold no submission, or one of another version.
  static std::optional<Submission> from(const PrivateNotes& notes);
  [[nodiscard]] PrivateNotes notes() const;
};

}  // namespace canny
