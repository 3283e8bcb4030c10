// Seeds the directory of a job with local or shared capture, shows the progress, and explains a refusal.
#pragma once

#include <functional>
#include <memory>

#include "job/policy/plan.hpp"
#include "stagers/directory/directory_stager.hpp"

namespace canny {

// This is for local and shared capture. The plugin binds only an empty local directory, so call this after
// the bind. DirectoryStager describes `on_limit`.
std::unique_ptr<DirectoryStager> seed_job_directory(const JobPlan& plan, const TransactionOptions& options,
                                                    Transaction& transaction, std::function<void()> on_limit);

}  // namespace canny
