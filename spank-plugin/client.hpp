// Implements the part of the plugin that runs in srun and sbatch, as the user.
#pragma once

#include "spank-plugin/site_config.hpp"

namespace canny::spank {

// Puts the --canny- options into the environment that the job will get. Throws if they cannot work.
void export_request(const SiteConfig& site);

// Throws if this srun cannot be a step of a multi-node transaction.
void check_step_can_join();

}  // namespace canny::spank
