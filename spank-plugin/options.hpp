// The --canny- options of srun and sbatch.
#pragma once

#include <string>
#include <vector>

#include "spank-plugin/spank.hpp"

namespace canny::spank {

struct Request {
  std::string txn;                   // the value for txn_variable; empty without --canny-txn
  std::vector<std::string> options;  // the others, as `canny run` spells them
};

void register_options(spank_t spank);

// What Slurm has parsed. It stays empty in slurmstepd, so that root reads none of it.
const Request& request();

// Slurm's own copies of the options, from which a nested srun or sbatch would inherit them.
std::vector<std::string> inherited_option_variables();

}  // namespace canny::spank
