// Works out the labels that job/api/labels.hpp names.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "job/policy/plan.hpp"
#include "job/slurm/scontrol.hpp"
#include "job/slurm/submission.hpp"

namespace canny {

// Call this before the view is mounted.
std::map<std::string, std::string> job_labels(const JobPlan& plan, const SlurmJobInfo& info,
                                              const std::optional<Submission>& submission);

}  // namespace canny
