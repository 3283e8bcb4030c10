// Names the labels of a JobDescription that say where a job came from, and which of its writes bypass the
// transaction. They are stored in the manifest, so they are known even if the job's canny was killed.
#pragma once

#include <string_view>

namespace canny::label {

// This lets the user find a transaction by its Slurm job. It is "81234", or "81234_17" for a task of an
// array.
constexpr const char* slurm_job = "slurm_job";
constexpr const char* job_name = "job_name";  // This is the name of the Slurm job.
constexpr const char* script = "script";      // This is the absolute path of the batch script.
constexpr const char* log = "log";            // This is the absolute path of the job's log.
constexpr const char* direct = "direct";      // This lists the globs of --direct, quoted for the shell.
// This is a random number, by which an srun finds its own transaction after Slurm has killed the step.
constexpr const char* srun = "srun";

// For each file that the job inherits open for writing, there is a label such as "fd_1" with its absolute
// path.
constexpr std::string_view descriptor_prefix = "fd_";

}  // namespace canny::label
