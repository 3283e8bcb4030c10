// Runs sbatch or srun for `canny resubmit`.
#pragma once

#include <functional>
#include <string>

#include "job/slurm/submission.hpp"

namespace canny {

// Warns if the script's file no longer has the text that the job ran, or takes the file's text instead.
void choose_script(Submission& submission, bool takes_new_script);

// Enters the job's directory. Throws if that or the program is missing.
void prepare_to_submit(const Submission& submission);

// Throws if Slurm would refuse the job. Call prepare_to_submit() before this and before the following two.
void require_acceptable(Submission submission);

// Replaces this process with the program.
[[noreturn]] void exec_submission(const Submission& submission);

// Runs the program and returns its exit status. If it is sbatch, this calls `on_job_id` as soon as sbatch has
// printed the new job's id, because `sbatch --wait` runs on until the job ends.
int run_submission(const Submission& submission, const std::function<void(const std::string&)>& on_job_id);

}  // namespace canny
