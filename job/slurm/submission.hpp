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

// Removes the values from --export options. For example, `--export=ALL,KEY=secret` becomes
// `--export=ALL,KEY`, which takes the value from the environment.
std::vector<std::string> without_exported_values(std::vector<std::string> options);

struct Submission {
  std::string program;    // This is "sbatch" or "srun".
  std::string directory;  // The program ran in this directory.
  std::vector<std::string> options;
  std::string script;                 // This is the script's text. It is empty for --wrap and for srun.
  std::vector<std::string> operands;  // These are the script's arguments, or the command of srun.
  std::string script_path;            // This absolute path is empty if the script did not come from a file.
  // This many of `options` were typed by the user. canny has derived the rest from the running job.
  size_t typed_options = 0;
  bool are_operands_known = true;  // Some releases of Slurm do not tell a script's arguments.
  // For a task of an array, these are all of the array's indices, as in "1-50", and its limit on running
  // tasks. They are empty and 0 if they are not known.
  std::string array_tasks;
  uint64_t array_throttle = 0;
  uint64_t restarts = 0;  // Slurm had requeued the job this many times.

  // Replaces the script's text. The derived options no longer override an #SBATCH line that has changed.
  void replace_script(std::string text);

  // Reverses notes(). Returns nothing if the notes hold no submission, or one of another version.
  static std::optional<Submission> from(const PrivateNotes& notes);
  [[nodiscard]] PrivateNotes notes() const;
};

// Returns nothing outside Slurm, or if the submission cannot be found out. The result never contains the
// value of an environment variable.
std::optional<Submission> describe_submission(const std::optional<PluginTask>& task,
                                              const std::optional<SlurmJob>& job, const SlurmJobInfo& info,
                                              const std::vector<std::string>& command);

}  // namespace canny
