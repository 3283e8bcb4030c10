// The plugin in srun and sbatch, where it runs as the user.
#pragma once

#include <string>
#include <vector>

#include "spank-plugin/site.hpp"
#include "spank-plugin/spank.hpp"

namespace canny::spank {

void register_options(spank_t spank);

// Puts the options in the environment that the job will get. Throws if they cannot work.
void export_request(const Site& site);

// Slurm's own copies of the options, from which a nested srun or sbatch would inherit them.
std::vector<std::string> inherited_option_variables();

// Throws if this srun cannot be a step of a transaction on several nodes.
void refuse_what_cannot_join();

}  // namespace canny::spank
