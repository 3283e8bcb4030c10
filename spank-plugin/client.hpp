// The plugin in srun and sbatch, where it runs as the user.
#pragma once

#include "spank-plugin/site.hpp"

namespace canny::spank {

// Puts the options in the environment that the job will get. Throws if they cannot work.
void export_request(const Site& site);

// Throws if this srun cannot be a step of a transaction on several nodes.
void refuse_what_cannot_join();

}  // namespace canny::spank
